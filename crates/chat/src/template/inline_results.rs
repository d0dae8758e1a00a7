//! Tool results for the templates that Gemma 4 was released with, which early GGUFs hold.
//!
//! They take results only as a field of the message that called, and give a `tool` message a turn of
//! a kind that their successors never write.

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

/// Takes results that follow a call and have been named after it.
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
