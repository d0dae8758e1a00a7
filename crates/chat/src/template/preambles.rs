//! What Gemma says before its calls.
//!
//! Gemma's templates write that text after the calls' results and then close the turn, which leaves the
//! model to reply outside any turn. So the text is hidden from the template, and put back afterwards
//! where the model wrote it.

use serde_json::Value;

use crate::CallSyntax;

/// One text for each call in the history. Only a turn's first call may have any.
#[derive(Default)]
pub struct Preambles(Vec<String>);

impl Preambles {
    pub fn take(messages: &mut [Value]) -> Self {
        let mut texts = Vec::new();
        for message in messages {
            let calls = message["tool_calls"].as_array().map_or(0, Vec::len);
            if let (1.., Value::String(content)) = (calls, &mut message["content"]) {
                texts.push(std::mem::take(content).trim().to_owned());
                texts.extend(std::iter::repeat_n(String::new(), calls - 1));
            }
        }
        Self(texts)
    }

    /// `marked` still has its sentinels, so every tag in it is the template's.
    pub fn restore(&self, marked: String) -> String {
        if self.0.iter().all(String::is_empty) {
            return marked;
        }
        let (mut whole, mut done) = (String::new(), 0);
        for ((start, _), text) in marked.match_indices(CallSyntax::Gemma.tags().open).zip(&self.0) {
            whole.extend([&marked[done..start], text]);
            done = start;
        }
        whole + &marked[done..]
    }
}
