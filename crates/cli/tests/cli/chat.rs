//! The flags that shape conversations, and thinking in the terminal.

use std::fs;

use serde_json::json;

use crate::failures::assert_fails;
use crate::models::{Tiny, fixture, thinking, tiny};
use crate::server::Server;
use crate::{riffle, succeed};

/// A model that thinks, and a file with Qwen3.8's template.
fn with_qwen_template() -> (Tiny, String) {
    let templates: serde_json::Value =
        serde_json::from_slice(&fs::read(fixture("chat", "templates.json")).unwrap()).unwrap();
    let model = thinking();
    let path = format!("{}.jinja", model.path);
    fs::write(&path, templates["templates"]["qwen3_8"]["source"].as_str().unwrap()).unwrap();
    (model, path)
}

#[test]
fn a_default_effort_yields_to_a_request_and_a_forced_one_does_not() {
    let (model, template) = with_qwen_template();
    for (flag, expected) in
        [("--default-reasoning-effort", "set to xhigh"), ("--reasoning-effort", "set to low")]
    {
        let server = Server::start(&mut riffle(&[
            "serve",
            "-m",
            &model.path,
            "--chat-template-file",
            &template,
            flag,
            "low",
        ]));
        let prompt = |effort: Option<&str>| {
            let body = json!({"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": effort});
            server.post("/apply-template", body)["prompt"].to_string()
        };
        assert!(prompt(None).contains("set to low"));
        assert!(prompt(Some("xhigh")).contains(expected));
    }
}

#[test]
fn run_shows_thinking_apart_and_keeps_it_in_the_history() {
    let (model, template) = with_qwen_template();
    let flags = ["--chat-template-file", &template, "--thinking-token-budget", "0"];
    let ending =
        ["--thinking-end-text", "Enough of that.</think>", "--temperature", "0", "--max-tokens", "30"];
    let prompt_tokens = |log: &str| -> Vec<usize> {
        log.split("prompt ").skip(1).filter_map(|rest| rest.split(' ').next()?.parse().ok()).collect()
    };
    let outcome = succeed(&[&["run", &model.path], &flags[..], &ending].concat(), "Hi\nMore\n");
    assert_eq!(outcome.stderr.matches("Enough of that.\n\n").count(), 2, "{}", outcome.stderr);
    assert!(!outcome.stdout.contains("Enough"), "{}", outcome.stdout);

    let server = Server::start(riffle(&["serve", "-m", &model.path]).args(flags).args(&ending[..2]));
    let ask = |messages| {
        server.post("/v1/chat/completions", json!({"messages": messages, "temperature": 0, "max_tokens": 30}))
    };
    let question = json!({"role": "user", "content": "Hi"});
    let answer = ask(json!([question]))["choices"][0]["message"].take();
    assert_eq!(answer["reasoning_content"], "Enough of that.");
    let second = ask(json!([question, answer, {"role": "user", "content": "More"}]));
    assert_eq!(second["usage"]["prompt_tokens"], prompt_tokens(&outcome.stderr)[1]);
}

#[test]
fn a_template_or_an_end_text_that_cannot_be_used_stops_the_start() {
    let (model, template) = with_qwen_template();
    let serve = || riffle(&["serve", "-m", &model.path, "--chat-template-file", &template]);
    assert_fails(serve().args(["--thinking-end-text", "No tag"]), "--thinking-end-text");
    fs::write(&template, "{% for").unwrap();
    assert_fails(&mut serve(), "--chat-template-file");
    fs::remove_file(&template).unwrap();
    assert_fails(&mut serve(), "--chat-template-file");
}

#[test]
fn an_announced_name_is_listed_first_and_signs_the_replies() {
    let model = tiny();
    let server =
        Server::start(&mut riffle(&["serve", "-m", &model.path, "-a", "a,b", "--announce-served-name"]));
    let names: Vec<_> = server.models().iter().map(|entry| entry["id"].clone()).collect();
    assert_eq!(names, ["a", "tiny", "b"]);
    assert_eq!(server.post("/v1/completions", json!({"prompt": "Hi", "max_tokens": 1}))["model"], "a");
}
