//! A reply as a row of blocks, one open at a time, which is how Messages and Responses stream it.

use riffle_chat::Delta;

#[derive(Clone, PartialEq)]
pub enum BlockKind {
    Reasoning,
    Text,
    Call { id: String, name: String },
}

/// What happens to the newest block.
pub enum BlockStep<'a> {
    Open(BlockKind),
    Append(&'a str),
    Close,
}

/// `open` is the block that `delta` finds open.
pub fn steps<'a>(open: Option<&BlockKind>, delta: &'a Delta) -> Vec<BlockStep<'a>> {
    let (kind, text) = match delta {
        Delta::Reasoning(text) => (BlockKind::Reasoning, Some(text)),
        Delta::Content(text) => (BlockKind::Text, Some(text)),
        Delta::CallStart { id, name, .. } => (BlockKind::Call { id: id.clone(), name: name.clone() }, None),
        Delta::CallArguments { json, .. } => return vec![BlockStep::Append(json)],
        Delta::CallEnd { .. } => return vec![BlockStep::Close],
    };
    let mut steps = Vec::new();
    if open != Some(&kind) {
        steps.extend(open.map(|_| BlockStep::Close));
        steps.push(BlockStep::Open(kind));
    }
    steps.extend(text.map(|text| BlockStep::Append(text)));
    steps
}
