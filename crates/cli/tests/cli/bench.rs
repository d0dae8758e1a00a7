use crate::models::fixture;
use crate::succeed;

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
