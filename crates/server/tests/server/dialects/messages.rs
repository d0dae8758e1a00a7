//! What only Anthropic's dialect has.

use serde_json::json;

use super::*;
use crate::harness::{CONTEXT, COUNT};

#[test]
fn the_count_is_the_prompts_length() {
    let (server, request) =
        (saying("Hello"), merge([with_f(MESSAGES), think(MESSAGES), json!({ "system": "Be brief." })]));
    let count = server.whole(COUNT, request.clone());
    assert_eq!(
        count,
        json!({ "input_tokens": server.whole(MESSAGES, request.clone())["usage"]["input_tokens"] })
    );
    assert_eq!(count["input_tokens"], server.prompt(MESSAGES, request).len());
}

#[test]
fn each_way_to_stop_has_its_reason() {
    let server = saying("Hello world");
    assert_eq!(ask(&server, MESSAGES, json!({})).stop, "end_turn");
    assert_eq!(ask(&server, MESSAGES, limit(MESSAGES, 1)).stop, "max_tokens");
    let stopped = server.whole(MESSAGES, json!({ "stop_sequences": [" wor"] }));
    assert_eq!([&stopped["stop_reason"], &stopped["stop_sequence"]], ["stop_sequence", " wor"]);
    assert_eq!(stopped["content"], json!([{ "type": "text", "text": "Hello" }]));
    let endless = Server::scripted(CONTEXT, |_| 0);
    assert_eq!(ask(&endless, MESSAGES, limit(MESSAGES, 32_000)).stop, "model_context_window_exceeded");
}

#[test]
fn a_trailing_assistant_turn_is_continued() {
    let history = json!([{ "role": "user", "content": "Hi" }, { "role": "assistant", "content": "Hello" }]);
    assert_eq!(ask(&saying("Hello world"), MESSAGES, json!({ "messages": history })).content, " world");
}

#[test]
fn a_deferred_tool_is_shown_at_its_reference_and_can_be_called() {
    let server = saying(&call("found", "n", "3"));
    let search = json!({ "name": "search", "input_schema": { "type": "object", "properties": {} } });
    let found = json!({ "name": "found", "description": "Long lost", "input_schema": schema_of_f(), "defer_loading": true });
    let before = prompt_text(&server, MESSAGES, json!({ "tools": [search] }));
    assert_eq!(prompt_text(&server, MESSAGES, json!({ "tools": [found, search] })), before);

    let reference = json!([{ "type": "tool_reference", "tool_name": "found" }]);
    let request = json!({ "tools": [found, search], "messages": [
        { "role": "user", "content": "Hi" },
        { "role": "assistant", "content": [{ "type": "tool_use", "id": "c", "name": "search", "input": {} }] },
        { "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "c", "content": reference }] },
    ] });
    let after = prompt_text(&server, MESSAGES, request.clone());
    assert!(after.strip_prefix(&before).unwrap().contains("Long lost"));
    assert_eq!(ask(&server, MESSAGES, request).calls, [("found".into(), json!({ "n": 3 }))]);

    let hosted = json!({ "type": "tool_search_tool_regex_20251119", "name": "hosted_search" });
    let unsearchable = prompt_text(&server, MESSAGES, json!({ "tools": [found, hosted] }));
    assert!(unsearchable.contains("Long lost") && !unsearchable.contains("hosted_search"));
}

#[test]
fn failures_text_documents_and_foreign_blocks_are_read() {
    let document = json!({ "type": "document", "source": { "type": "text", "media_type": "text/plain", "data": "Notes" } });
    let request = json!({ "messages": [
        { "role": "user", "content": [document] },
        { "role": "assistant", "content": [
            { "type": "redacted_thinking", "data": "opaque" },
            { "type": "thinking", "thinking": "", "signature": "b3BhcXVl" },
            { "type": "tool_use", "id": "c", "name": "f", "input": {} },
        ] },
        { "role": "user", "content": [
            { "type": "tool_result", "tool_use_id": "c", "is_error": true, "content": "no such file" },
            { "type": "text", "text": "Try again" },
        ] },
    ] });
    let prompt = prompt_text(&saying("Hello"), MESSAGES, request);
    let places = ["Notes", "Error: no such file", "Try again"].map(|text| prompt.find(text).unwrap());
    assert!(places.is_sorted() && !prompt.contains("opaque"));
}
