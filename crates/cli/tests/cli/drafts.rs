//! Which draft is chosen, and what happens when it cannot be used.

use serde_json::{Value, json};

use crate::models::{fixture, tiny, tiny_with};
use crate::riffle;
use crate::server::Server;

/// A reply of two tokens in all, so that n-grams have something to find.
fn reply(server: &Server) -> Value {
    let bias = [[40, 100], [41, 100]];
    let body = json!({ "prompt": [40, 41, 40, 41], "n_predict": 80, "temperature": 0, "logit_bias": bias, "return_tokens": true });
    server.post("/completion", body)
}

#[test]
fn a_draft_that_cannot_be_used_is_a_warning_and_the_answer_stays() {
    let model = tiny();
    let serve = |flags: &[&str]| {
        Server::start(riffle(&["serve", "-m", &model.path, "--verify-rows", "all"]).args(flags))
    };
    let plain = reply(&serve(&["--draft", "off"]));
    assert_eq!(plain["timings"]["draft_n"], 0);

    let truncated = model.folder.path().join("truncated.gguf");
    std::fs::write(&truncated, &std::fs::read(&model.path).unwrap()[..1000]).unwrap();
    let not_a_draft = fixture("model", "qwen35/model.gguf");
    let cases: [(&[&str], &str); 7] = [
        (&["--draft-model", "./missing.gguf"], "cannot use the draft ./missing.gguf"),
        (&["-md", "nobody/not-cached"], "cannot use the draft nobody/not-cached"),
        (&["--draft-model", truncated.to_str().unwrap()], "truncated"),
        (&["--draft-model", &not_a_draft], "cannot use the draft"),
        (&["--draft", "mtp"], "cannot use an MTP layer: the model has none"),
        (&["--draft", "dflash"], "no DFlash draft is published"),
        (&["--draft", "ngram", "--draft-model", "x"], "rules out --draft-model"),
    ];
    for (flags, warning) in cases {
        let server = serve(flags);
        assert!(
            server.log.contains(warning) && server.log.contains("Drafting with n-grams"),
            "{}",
            server.log
        );
        let (drafted, work) = (reply(&server), server.status()["metrics"].take());
        assert_eq!(drafted["tokens"], plain["tokens"]);
        assert!(drafted["timings"]["draft_n_accepted"].as_u64().unwrap() > 0, "{drafted}");
        assert_eq!(work["drafted_tokens"], drafted["timings"]["draft_n"]);
        assert_eq!(work["accepted_tokens"], drafted["timings"]["draft_n_accepted"]);
    }
}

#[test]
fn a_suppressed_token_is_never_written_whatever_the_bias_or_the_draft() {
    use riffle_formats::Value::{Array, I32};
    let suppressed = Array(vec![I32(41), I32(258_882)]);
    let model = tiny_with(|metadata, _| drop(metadata.insert("tokenizer.ggml.suppress_tokens", suppressed)));
    for draft in ["off", "ngram"] {
        let server = Server::start(&mut riffle(&[
            "serve",
            "-m",
            &model.path,
            "--verify-rows",
            "all",
            "--draft",
            draft,
        ]));
        assert_eq!(reply(&server)["tokens"], json!(vec![40; 80]));
    }
}
