use serde_json::json;

use crate::harness::{COMPLETIONS, CONTEXT, LLAMA, Server, ids, round_certainty, text};

#[test]
fn a_reply_is_the_same_streamed_or_not() {
    let server = Server::saying("Hello 🦦");
    let whole = server.whole(COMPLETIONS, json!({}));
    assert_eq!(whole["object"], "text_completion");
    assert_eq!(
        whole["choices"],
        json!([{ "index": 0, "text": "Hello 🦦", "logprobs": null, "finish_reason": "stop" }])
    );
    assert_eq!(whole["usage"]["total_tokens"], ids("Q:").len() + ids("Hello 🦦").len() + 1);

    let chunks =
        server.stream(COMPLETIONS, json!({ "stream_options": { "include_usage": true } })).all_data();
    let [.., finish, usage, done] = &chunks[..] else { panic!("{chunks:?}") };
    assert_eq!(chunks.iter().map(text).collect::<String>(), "Hello 🦦");
    assert_eq!(finish["choices"][0]["finish_reason"], "stop");
    assert_eq!([&usage["usage"], done], [&whole["usage"], &json!("[DONE]")]);
}

#[test]
fn the_limit_is_sixteen_tokens_unless_set() {
    let whole = Server::scripted(CONTEXT, |_| 0).whole(COMPLETIONS, json!({}));
    assert_eq!(text(&whole), "!".repeat(16));
    assert_eq!(whole["choices"][0]["finish_reason"], "length");
}

#[test]
fn a_prompt_is_text_or_ids_alone_or_in_a_batch_of_one() {
    let (server, prompt) = (Server::saying("Hello"), "<|im_start|>user");
    for route in [COMPLETIONS, LLAMA] {
        for form in [json!(prompt), json!([prompt]), json!(ids(prompt)), json!([ids(prompt)])] {
            assert_eq!(server.prompt(route, json!({ "prompt": form })), ids(prompt));
        }
    }
}

#[test]
fn logprobs_come_as_parallel_lists() {
    let whole = Server::saying("Hello world!").whole(COMPLETIONS, json!({ "logprobs": 2 }));
    let expected = json!({
        "tokens": ["Hello", " world", "!"],
        "token_logprobs": [0.0, 0.0, 0.0],
        "top_logprobs": [
            { "Hello": 0.0, "!": -40.0 },
            { " world": 0.0, "!": -40.0 },
            { "!": 0.0, "\"": -40.0 - 1.0 / 1024.0 },
        ],
        "text_offset": [0, 5, 11],
    });
    assert_eq!(round_certainty(whole)["choices"][0]["logprobs"], expected);
}
