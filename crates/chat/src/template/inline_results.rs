//! Tool results for the templates that Gemma 4 was released with, which early GGUFs hold.
//!
//! Those templates take results only as a field of the calling message. For a `tool` message they write
//! a `tool` turn, which the later templates never do.

use serde_json::{Value, json};

use super::jinja::Jinja;

const FIELD: &str = "tool_responses";
const RESULT_END: &str = "<tool_response|>";

pub fn are_needed(jinja: &Jinja) -> bool {
    let caller = json!({ "role": "assistant", "content": "", FIELD: [{ "name": "f", "response": "" }] });
    let messages = json!([caller, { "role": "tool", "content": "" }]);
    let text = jinja.render(&json!({ "messages": messages }));
    text.is_ok_and(|text| text.contains(RESULT_END) && text.contains("<|turn>tool\n"))
}

/// Moves each `tool` message, which already has its function's name, into the calling message.
pub fn fold(messages: &mut Vec<Value>) {
    for message in std::mem::take(messages) {
        let Some(caller) = messages.last_mut().filter(|_| message["role"] == "tool") else {
            messages.push(message);
            continue;
        };
        let result = json!({ "name": message["name"], "response": message["content"] });
        match &mut caller[FIELD] {
            Value::Array(results) => results.push(result),
            absent => *absent = json!([result]),
        }
    }
}

/// The turn is still open after a result, but these templates open another for the next message.
pub fn join_turns(marked: &str) -> String {
    marked.replace(&format!("{RESULT_END}<|turn>model\n"), RESULT_END)
}
