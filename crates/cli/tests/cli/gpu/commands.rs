//! The binary with `--device gpu`.

use std::process::Command;

use serde_json::Value;

use crate::failures::assert_fails;
use crate::models::{fixture, tiny};
use crate::server::Server;
use crate::{finish, riffle};

const PROMPT: usize = 200;

/// Sees the variables that choose a driver and its cache.
pub fn with_drivers(words: &str, model: &str) -> Command {
    let mut command = riffle(&Vec::from_iter(
        words.split_whitespace().map(|word| if word == "MODEL" { model } else { word }),
    ));
    command.envs(std::env::vars().filter(|(name, _)| {
        ["VK_", "LP_", "MESA_", "XDG_RUNTIME", "LD_LIBRARY", "RIFFLE_TEST_"]
            .iter()
            .any(|start| name.starts_with(start))
    }));
    command
}

fn serve(flags: &str, model: &str) -> Server {
    Server::start(&mut with_drivers(&format!("serve --model MODEL {flags}"), model))
}

/// The same tokens, with log-probabilities within the distance that the manual states.
#[track_caller]
pub fn assert_near(answer: &Value, expected: &Value) {
    for (token, expected) in answer.as_array().unwrap().iter().zip(expected.as_array().unwrap()) {
        let distance = token["logprob"].as_f64().unwrap() - expected["logprob"].as_f64().unwrap();
        assert!(token["id"] == expected["id"] && distance.abs() < 0.01, "{token} for {expected}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn devices_lists_it_and_auto_says_why_if_it_passes_it_over() {
    let list = finish(&mut with_drivers("devices", ""), "").stdout;
    assert!(list.starts_with("cpu (") && list.contains("\ngpu 0 (") && list.contains("  driver "), "{list}");
    let (model, is_software) =
        (tiny(), list.split("\ngpu 1").next().unwrap().contains("kind       software"));
    let server = serve("--device auto", &model.path);
    assert_eq!(server.log.contains("is a GPU only in software"), is_software, "{}", server.log);
    assert_eq!(server.log.contains("Running on the CPU: "), server.status()["device"] == "cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn bench_counts_each_step_and_times_each_kernel() {
    let words =
        "bench MODEL --device gpu --gpu-kernels portable --prompt-tokens 40 --rows 1 --rounds 1 --steps 2";
    let report = finish(&mut with_drivers(words, &fixture("model", "qwen35")), "").stdout;
    let (_, decode) = report.split_once("\ndecode, each step: ").expect(&report);
    assert!(decode.contains("submissions ") && decode.contains("bytes read 248,"), "{report}");
    let line = decode.lines().find(|line| line.starts_with("delta advance")).expect(&report);
    let figures: Vec<f64> =
        line.split_whitespace().skip(2).map(|word| word.trim_end_matches('%').parse().unwrap()).collect();
    assert!(figures.len() == 4 && figures[0] == 2.0 && figures[1] > 0.0, "{line}");
}

#[cfg(unix)]
#[test]
#[ignore = "needs a GPU"]
fn the_cache_survives_a_release_and_a_restart_and_is_not_read_under_another_split() {
    let model = tiny();
    let expected = serve("--device cpu", &model.path).complete(0, PROMPT).0;
    let flags = format!(
        "--device gpu --persistent-cache --cache-dir {}",
        model.folder.path().join("cache").display()
    );
    let visit = |server: &Server, is_cached: bool| {
        let (answer, cached) = server.complete(0, PROMPT);
        assert_near(&answer, &expected);
        assert_eq!((cached >= PROMPT as u64 - 64, cached == 0), (is_cached, !is_cached), "{}", server.log);
    };
    let server = serve(&flags, &model.path);
    assert_eq!(server.status()["device"], "gpu");
    visit(&server, false);
    visit(&server, true);
    server.finish();
    visit(&serve(&flags, &model.path), true);
    let split = serve(&format!("{flags} -ngl 1"), &model.path);
    assert!(split.log.contains("with 3 layers on cpu"), "{}", split.log);
    visit(&split, false);

    let server = serve("--device gpu --idle-release 0.2", &model.path);
    visit(&server, false);
    server.wait_for(|status| status["loaded"] == false);
    visit(&server, true);
}

#[test]
#[ignore = "needs a GPU"]
fn layers_leave_a_gpu_that_is_too_small_until_nothing_fits() {
    let model = tiny();
    // Each attention layer's keys and values take 8 MiB.
    let flags = "--device gpu --kv-format f32 -c 16K --gpu-memory";
    let whole = serve(&format!("{flags} 1G"), &model.path);
    let split = serve(&format!("{flags} 35M"), &model.path);
    assert!(
        !whole.log.contains("on cpu") && split.log.contains("with 2 layers on cpu"),
        "{}{}",
        whole.log,
        split.log
    );
    assert_near(&split.complete(0, PROMPT).0, &whole.complete(0, PROMPT).0);
    let refused = |more: &str| with_drivers(&format!("serve --model MODEL {flags} {more}"), &model.path);
    assert_fails(&mut refused("35M -ngl all"), "the largest context that does is --max-context");
    assert_fails(&mut refused("1M"), "does not fit in the GPU's 1.0MiB");
}
