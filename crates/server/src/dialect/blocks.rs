//! A reply as a row of blocks, one open at a time, which is how Messages and Responses stream it.

use riffle_chat::Delta;

#[derive(Clone, PartialEq)]
pub enum Kind {
    Reasoning,
    Text,
    Call { id: String, name: String },
}

/// What happens to the newest block.
pub enum Step<'a> {
    Open(Kind),
    Append(&'a str),
    Close,
}

/// `open` is the block that `delta` finds open.
pub fn steps<'a>(open: Option<&Kind>, delta: &'a Delta) -> Vec<Step<'a>> {
    let (kind, text) = match delta {
        Delta::Reasoning(text) => (Kind::Reasoning, Some(text)),
        Delta::Content(text) => (Kind::Text, Some(text)),
        Delta::CallStart { id, name, .. } => (Kind::Call { id: id.clone(), name: name.clone() }, None),
        Delta::CallArguments { json, .. } => return vec![Step::Append(json)],
        Delta::CallEnd { .. } => return vec![Step::Close],
    };
    let mut steps = Vec::new();
    if open != Some(&kind) {
        steps.extend(open.map(|_| Step::Close));
        steps.push(Step::Open(kind));
    }
    steps.extend(text.map(|text| Step::Append(text)));
    steps
}
