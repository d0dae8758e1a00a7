//! The memory plan, and what the process really occupies.

use serde_json::{Value, json};

use crate::models::{Tiny, growing, tiny, tiny_with, wide};
use crate::server::Server;
use crate::{finish, riffle};

const MIB: u64 = 1 << 20;

fn serve(model: &Tiny, flags: &str) -> Server {
    Server::start(riffle(&["serve", "--model", &model.path]).args(flags.split_whitespace()))
}

fn refusal(model: &Tiny, flags: &str) -> String {
    let outcome = finish(riffle(&["serve", "--model", &model.path]).args(flags.split(' ')), "");
    assert_eq!((outcome.code, outcome.stderr.lines().count()), (Some(1), 1), "{}", outcome.stderr);
    outcome.stderr
}

/// The digits after the last `label`.
fn number_after(text: &str, label: &str) -> u64 {
    let (_, rest) = text.rsplit_once(label).unwrap_or_else(|| panic!("no {label:?} in {text}"));
    rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
}

fn long_context() -> Tiny {
    tiny_with(|metadata, _| {
        drop(metadata.insert("qwen35.context_length", riffle_formats::Value::U32(1 << 18)))
    })
}

fn resident(status: &Value) -> u64 {
    status["memory_actual"]["current_bytes"].as_u64().unwrap()
}

#[test]
fn the_plan_is_logged_before_the_weights_load() {
    let server = serve(&tiny(), "--max-memory 2G -np 3");
    let lines: Vec<_> = server.log.lines().collect();
    assert!(lines[0].contains("Memory: at most ") && lines[0].contains("of 2048MiB (--max-memory): weights"));
    assert!(lines[1].contains("context 1000, concurrent requests 3, step rows 512"), "{}", server.log);
    assert!(lines[3].contains("Loaded") && !server.log.contains("shrank"), "{}", server.log);
    assert_eq!(server.status()["memory_limit_bytes"], 2048 * MIB);
}

#[test]
fn a_default_that_does_not_fit_shrinks_and_says_so() {
    let server = serve(&long_context(), "--max-memory 300M");
    let context = number_after(&server.log, "shrank the context from 262144 to ");
    assert_eq!(server.status()["maximum_context_tokens"], context);
    assert!(number_after(&server.log, "at most ") <= 300 && context >= 32 << 10);
    server.complete(0, 100);
}

#[test]
fn when_nothing_fits_the_advice_works() {
    let model = long_context();
    let line = refusal(&model, "--max-memory 1M");
    assert!(line.starts_with("error: tiny does not fit in 1.0MiB (--max-memory)"), "{line}");
    serve(&model, &format!("--max-memory {}M", number_after(&line, "--max-memory "))).complete(0, 250);

    let line = refusal(&model, "--max-memory 200M --max-context 256K");
    assert!(line.starts_with("error: --max-context 262144 does not fit in 200MiB"), "{line}");
    let (context, memory) = (number_after(&line, "--max-context "), number_after(&line, "--max-memory "));
    for (context, memory) in [(context, 200), (1 << 18, memory)] {
        let server = serve(&model, &format!("--max-memory {memory}M --max-context {context}"));
        assert_eq!(server.status()["maximum_context_tokens"], context);
    }
    refusal(&model, &format!("--max-memory 200M --max-context {}", context + context / 10));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "other systems keep mapped pages resident while they can")]
fn the_process_never_occupies_more_than_it_planned() {
    let model = wide();
    for (spare, flags) in [(120, ""), (4, ""), (4, " --repack off"), (4, " --quantize q8_0")] {
        let least = number_after(&refusal(&model, &format!("--max-memory 1M{flags}")), "--max-memory ");
        let server = serve(&model, &format!("--max-memory {}M{flags}", least + spare));
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let server = &server;
                scope.spawn(move || server.complete(seed, 270));
            }
        });
        let peak = server.status()["memory_actual"]["peak_bytes"].as_u64().unwrap() / MIB;
        let planned = number_after(&server.log, "at most ");
        assert!((planned / 2..=planned).contains(&peak), "{peak} MiB under {}", server.log);
    }
}

#[test]
fn weights_that_stay_in_the_file_give_the_same_answers() {
    let model = wide();
    let (expected, _) = serve(&model, "").complete(0, 40);
    let off = serve(&model, "--repack off");
    assert!(!off.log.contains("in the file"), "{}", off.log);
    assert_eq!(off.complete(0, 40).0, expected);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "other systems keep mapped pages resident while they can")]
fn a_model_that_fits_only_as_it_is_in_the_file_stays_there() {
    let model = growing();
    let (expected, _) = serve(&model, "").complete(0, 40);
    let least = number_after(&refusal(&model, "--max-memory 1M"), "--max-memory ");
    let server = serve(&model, &format!("--max-memory {least}M"));
    assert!(server.log.contains("of weights in the file"), "{}", server.log);
    assert_eq!(server.complete(0, 40).0, expected);
    let peak = server.status()["memory_actual"]["peak_bytes"].as_u64().unwrap();
    assert!(peak <= least * MIB, "{peak} under {}", server.log);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "other systems keep mapped pages resident while they can")]
fn an_idle_server_gives_its_memory_back_and_answers_the_same_afterwards() {
    let model = wide();
    let busy = serve(&model, "--idle-release off");
    let (expected, _) = busy.complete(0, 40);
    let server = serve(&model, "--idle-release 0.1s");
    for _ in 0..2 {
        assert_eq!(server.complete(0, 40).0, expected);
        server.wait_for(|status| status["loaded"] == false);
        assert!(resident(&server.status()) + 96 * MIB <= resident(&busy.status()), "{}", server.status());
    }
    assert_eq!(busy.status()["loaded"], true);
}

#[cfg(unix)]
#[test]
fn a_released_model_survives_its_file_being_replaced_by_a_rename() {
    let (model, other) = (tiny(), wide());
    let server = serve(&model, "--idle-release 0.05");
    let (expected, _) = server.complete(0, 40);
    std::fs::rename(&other.path, &model.path).unwrap();
    server.wait_for(|status| status["loaded"] == false);
    assert_eq!(server.complete(0, 40).0, expected);
}

#[test]
fn the_queue_and_the_timeout_reach_the_engine() {
    let endless = || Some(json!({"prompt": [11], "n_predict": 200_000, "ignore_eos": true}));
    let model = long_context();
    let (status, answer) = serve(&model, "--request-timeout 0.05").call("/completion", &[], endless());
    assert!(status >= 400 && answer.to_string().contains("time"), "{status} {answer}");

    let server = serve(&model, "--queue-size 1 --decode-share 2");
    let _open = server.begin("/completion", endless().unwrap());
    server.wait_for(|status| status["active_requests"] == 1);
    assert_eq!(server.call("/completion", &[], endless()).0, 503);
}

#[test]
fn bf16_snapshots_are_half_the_size() {
    let model = tiny();
    let [exact, rounded] = ["fp32", "bf16"].map(|format| {
        let server = serve(&model, &format!("--state-format {format}"));
        server.complete(0, 600);
        server.wait_for(|status| status["active_requests"] == 0 && status["cache"]["snapshots"] != 0);
        let cache = server.status()["cache"].clone();
        cache["snapshot_bytes"].as_u64().unwrap() / cache["snapshots"].as_u64().unwrap()
    });
    assert_eq!(exact, 2 * rounded);
}
