//! The prefix cache, as a client sees it.

use serde_json::{Value, json};

use crate::harness::{CHAT, LLAMA, ROUTES, Server, ids, text};

fn long_text() -> String {
    "Hello world, once more. ".repeat(10)
}

/// How many of the prompt's tokens were cached. Every count in the reply must agree.
fn cached(server: &Server, route: &str, mut more: Value) -> u64 {
    more["prompt"] = long_text().into();
    more["messages"] = json!([{ "role": "user", "content": long_text() }]);
    let reply = server.whole(route, more);
    assert_eq!(text(&reply), "Fine");
    let [cached, computed] = ["cache_n", "prompt_n"].map(|name| reply["timings"][name].as_u64().unwrap());
    if route == LLAMA {
        assert_eq!(reply["tokens_evaluated"], cached + computed);
    } else {
        assert_eq!(reply["usage"]["prompt_tokens"], cached + computed);
        assert_eq!(reply["usage"]["prompt_tokens_details"]["cached_tokens"], cached);
    }
    cached
}

#[test]
fn a_prompt_is_cached_only_for_its_own_salt() {
    for route in ROUTES {
        let server = Server::saying("Fine");
        for salt in [json!(null), json!("one"), json!("two")] {
            assert_eq!(cached(&server, route, json!({ "cache_salt": salt })), 0, "{route} {salt}");
            assert!(cached(&server, route, json!({ "cache_salt": salt })) > 0, "{route} {salt}");
        }
    }
}

#[test]
fn cache_prompt_false_neither_writes_nor_reads() {
    for route in ROUTES {
        let server = Server::saying("Fine");
        let counts =
            [false, true, false, true].map(|on| cached(&server, route, json!({ "cache_prompt": on })));
        assert_eq!(counts.map(|count| count > 0), [false, false, false, true], "{route}");
    }
}

#[test]
fn a_second_turn_resumes_where_the_first_reply_started() {
    let server = Server::saying("Fine");
    let turn = |role, content: &str| json!({ "role": role, "content": content });
    let mut messages = vec![turn("user", &long_text())];
    let first =
        server.whole(CHAT, json!({ "messages": messages }))["usage"]["prompt_tokens"].as_u64().unwrap();
    messages.extend([turn("assistant", "Fine"), turn("user", "More")]);
    let request = json!({ "messages": messages, "stream_options": { "include_usage": true } });
    let chunks = server.stream(CHAT, request).all_data();
    let usage = &chunks[chunks.len() - 2]["usage"];
    let empty_thinking = ids("<think>\n\n</think>\n\n").len() as u64;
    assert!(
        usage["prompt_tokens_details"]["cached_tokens"].as_u64() >= Some(first - empty_thinking),
        "{usage}"
    );
}
