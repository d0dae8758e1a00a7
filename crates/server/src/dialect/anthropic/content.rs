//! A reply's content blocks, and the events that build them.

use riffle_chat::Delta;
use serde_json::{Value, json};

use crate::dialect::blocks::{Kind, Step, steps};
use crate::seal::Seal;

/// Clients drop a thinking block that has no signature. One whose text is shown has nothing to carry.
const PLAIN_SIGNATURE: &str = "cmlmZmxl";

#[derive(Default)]
pub struct Content {
    /// Hides the thinking.
    seal: Option<Seal>,
    pub closed: Vec<Value>,
    open: Option<Kind>,
    /// Of the open block.
    text: String,
}

impl Content {
    pub fn new(seal: Option<Seal>) -> Self {
        Self { seal, ..Self::default() }
    }

    pub fn push(&mut self, delta: &Delta) -> Vec<Value> {
        let mut events = Vec::new();
        for step in steps(self.open.as_ref(), delta) {
            match step {
                Step::Open(kind) => events.push(self.open(kind)),
                Step::Append(text) => {
                    self.text += text;
                    let is_hidden = self.seal.is_some() && self.open == Some(Kind::Reasoning);
                    events.extend(self.addition(text).filter(|_| !is_hidden));
                }
                Step::Close => events.extend(self.close()),
            }
        }
        events
    }

    pub fn is_in_call(&self) -> bool {
        matches!(self.open, Some(Kind::Call { .. }))
    }

    /// The event that adds `text` to the open block.
    pub fn addition(&self, text: &str) -> Option<Value> {
        Some(self.delta(match self.open.as_ref()? {
            Kind::Reasoning => json!({ "type": "thinking_delta", "thinking": text }),
            Kind::Text => json!({ "type": "text_delta", "text": text }),
            Kind::Call { .. } => json!({ "type": "input_json_delta", "partial_json": text }),
        }))
    }

    fn delta(&self, delta: Value) -> Value {
        json!({ "type": "content_block_delta", "index": self.closed.len(), "delta": delta })
    }

    fn open(&mut self, kind: Kind) -> Value {
        let block = empty_block(self.open.insert(kind));
        json!({ "type": "content_block_start", "index": self.closed.len(), "content_block": block })
    }

    pub fn close(&mut self) -> Vec<Value> {
        let Some(kind) = self.open.take() else { return Vec::new() };
        let (mut block, text, mut events) = (empty_block(&kind), std::mem::take(&mut self.text), Vec::new());
        match kind {
            Kind::Reasoning => {
                (block["thinking"], block["signature"]) = match &self.seal {
                    Some(seal) => ("".into(), seal.close(&text).into()),
                    None => (text.into(), PLAIN_SIGNATURE.into()),
                };
                events
                    .push(self.delta(json!({ "type": "signature_delta", "signature": block["signature"] })));
            }
            Kind::Text => block["text"] = text.into(),
            Kind::Call { .. } => block["input"] = serde_json::from_str(&text).unwrap_or_else(|_| json!({})),
        }
        events.push(json!({ "type": "content_block_stop", "index": self.closed.len() }));
        self.closed.push(block);
        events
    }
}

fn empty_block(kind: &Kind) -> Value {
    match kind {
        Kind::Reasoning => json!({ "type": "thinking", "thinking": "", "signature": "" }),
        Kind::Text => json!({ "type": "text", "text": "" }),
        Kind::Call { id, name } => {
            json!({ "type": "tool_use", "id": id.replacen("call_", "toolu_", 1), "name": name, "input": {} })
        }
    }
}
