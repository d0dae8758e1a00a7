use crate::failures::assert_fails;
use crate::models::fixture;
use crate::{finish, riffle, succeed};

/// The names of the table's lines, having checked that each has its four figures.
fn lines(model: &str, flags: &str) -> Vec<String> {
    let path = fixture("model", model);
    let args: Vec<_> = ["bench", &path].into_iter().chain(flags.split_whitespace()).collect();
    let report = succeed(&args, "").stdout;
    let (_, table) = report.split_once("GMAC/s\n").unwrap();
    let name = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let (name, figures) = words.split_at(words.len() - 4);
        assert!(figures.iter().all(|figure| figure.parse::<f64>().unwrap().is_finite()), "{line}");
        name.join(" ")
    };
    table.lines().map(name).collect()
}

#[test]
fn by_default_it_measures_prefill_decode_and_2_to_16_rows() {
    let expected = ["prefill 512".into(), "decode".into()]
        .into_iter()
        .chain((2..=16).map(|rows| format!("{rows} rows")));
    assert_eq!(lines("qwen35/model.gguf", ""), expected.collect::<Vec<_>>());
}

#[test]
fn flags_choose_the_lines_on_every_architecture() {
    let flags = "--prompt-tokens 600 --depth 0.5K --rows 1,3-4 --steps 2 --rounds 2 --quantize q8_0";
    for model in ["llama", "qwen35", "qwen35moe/model.gguf"] {
        assert_eq!(lines(model, flags), ["prefill 600", "decode", "3 rows", "4 rows"]);
    }
    assert_eq!(lines("llama", "--prompt-tokens 0 --rows 40 --depth 7 --repack off"), ["40 rows"]);
}

#[test]
fn the_report_names_the_instruction_set_and_the_threads_asked_for() {
    let args =
        ["bench", &fixture("model", "llama"), "--rows", "1", "--cpu-isa", "portable", "--threads", "3"];
    let report = succeed(&args, "").stdout;
    assert!(report.contains("portable") && report.contains("3 threads"), "{report}");
}

#[test]
fn a_synthetic_model_is_timed_at_two_depths_and_then_by_thread_count() {
    let mut command =
        riffle(&["bench", "--synthetic", "0.8B", "--layers", "4", "--prompt-tokens", "20", "--rounds", "1"]);
    let outcome = finish(command.env_remove("RIFFLE_THREADS"), "");
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    let (whole, sweep) = outcome.stdout.split_once("By thread count").unwrap();
    assert!(whole.starts_with("synthetic 0.8b (4 layers, ") && whole.contains(" GMAC/s in int8"), "{whole}");
    assert!(sweep.contains(", 1 thread\n"), "{sweep}");
    let lines = whole.lines().filter(|line| line.contains("% of ")).map(|line| {
        let words: Vec<_> = line.split(['%', ' ']).filter(|word| !word.is_empty()).collect();
        let (name, figures) = words.split_at(words.len() - 7);
        assert!(figures[..5].iter().all(|figure| figure.parse::<f64>().unwrap().is_finite()), "{line}");
        name.join(" ")
    });
    let expected = [0, 32_768]
        .map(|depth| ["1 row", "8 rows", "round", "20 rows"].map(|test| format!("{test} {depth}")));
    assert_eq!(Vec::from_iter(lines), expected.concat());
}

#[test]
fn simulated_threads_get_more_tasks_but_no_more_barriers() {
    let args = "bench --synthetic 0.8b --layers 4 --depth 0 --rows 1 --prompt-tokens 0 --rounds 1 --simulate-threads 2,64";
    let report = succeed(&Vec::from_iter(args.split(' ')), "").stdout;
    let counts = |threads: &str| -> [usize; 2] {
        let mut lines = report.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let words = lines.find(|words| words.starts_with(&[threads, "1", "row", "0"])).expect(&report);
        [4, 5].map(|column| words[column].parse().unwrap())
    };
    let ([barriers, tasks], [many_barriers, many_tasks]) = (counts("2"), counts("64"));
    assert!(barriers > 0 && many_barriers == barriers && many_tasks > tasks, "{report}");
}

#[test]
fn a_synthetic_model_refuses_what_it_cannot_do() {
    assert_fails(&mut riffle(&["bench", "--synthetic", "4b", "--layers", "40"]), "4b has 32");
    assert_fails(&mut riffle(&["bench", "--synthetic", "4b", "--repack", "off"]), "need a model's file");
}
