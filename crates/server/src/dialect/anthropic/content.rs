//! A reply's content blocks, and the events that build them.

use riffle_chat::Delta;
use serde_json::{Value, json};

use crate::dialect::blocks::{BlockKind, BlockStep, steps};
use crate::reasoning_cipher::ReasoningCipher;

/// Clients drop a thinking block that has no signature. A block whose text is shown gets this placeholder.
const PLAIN_SIGNATURE: &str = "cmlmZmxl";

#[derive(Default)]
pub struct ContentBlocks {
    /// Set if the thinking is to be hidden, encrypted in the signature.
    cipher: Option<ReasoningCipher>,
    pub closed: Vec<Value>,
    open: Option<BlockKind>,
    /// The open block's text so far.
    text: String,
}

impl ContentBlocks {
    pub fn new(cipher: Option<ReasoningCipher>) -> Self {
        Self { cipher, ..Self::default() }
    }

    pub fn push(&mut self, delta: &Delta) -> Vec<Value> {
        let mut events = Vec::new();
        for step in steps(self.open.as_ref(), delta) {
            match step {
                BlockStep::Open(kind) => events.push(self.open(kind)),
                BlockStep::Append(text) => {
                    self.text += text;
                    let is_hidden = self.cipher.is_some() && self.open == Some(BlockKind::Reasoning);
                    events.extend(self.addition(text).filter(|_| !is_hidden));
                }
                BlockStep::Close => events.extend(self.close()),
            }
        }
        events
    }

    pub fn is_in_call(&self) -> bool {
        matches!(self.open, Some(BlockKind::Call { .. }))
    }

    /// The event that adds `text` to the open block.
    pub fn addition(&self, text: &str) -> Option<Value> {
        Some(self.delta(match self.open.as_ref()? {
            BlockKind::Reasoning => json!({ "type": "thinking_delta", "thinking": text }),
            BlockKind::Text => json!({ "type": "text_delta", "text": text }),
            BlockKind::Call { .. } => json!({ "type": "input_json_delta", "partial_json": text }),
        }))
    }

    fn delta(&self, delta: Value) -> Value {
        json!({ "type": "content_block_delta", "index": self.closed.len(), "delta": delta })
    }

    fn open(&mut self, kind: BlockKind) -> Value {
        let block = empty_block(self.open.insert(kind));
        json!({ "type": "content_block_start", "index": self.closed.len(), "content_block": block })
    }

    pub fn close(&mut self) -> Vec<Value> {
        let Some(kind) = self.open.take() else { return Vec::new() };
        let (mut block, text, mut events) = (empty_block(&kind), std::mem::take(&mut self.text), Vec::new());
        match kind {
            BlockKind::Reasoning => {
                (block["thinking"], block["signature"]) = match &self.cipher {
                    Some(cipher) => ("".into(), cipher.encrypt(&text).into()),
                    None => (text.into(), PLAIN_SIGNATURE.into()),
                };
                events
                    .push(self.delta(json!({ "type": "signature_delta", "signature": block["signature"] })));
            }
            BlockKind::Text => block["text"] = text.into(),
            BlockKind::Call { .. } => {
                block["input"] = serde_json::from_str(&text).unwrap_or_else(|_| json!({}))
            }
        }
        events.push(json!({ "type": "content_block_stop", "index": self.closed.len() }));
        self.closed.push(block);
        events
    }
}

fn empty_block(kind: &BlockKind) -> Value {
    match kind {
        BlockKind::Reasoning => json!({ "type": "thinking", "thinking": "", "signature": "" }),
        BlockKind::Text => json!({ "type": "text", "text": "" }),
        BlockKind::Call { id, name } => {
            json!({ "type": "tool_use", "id": id.replacen("call_", "toolu_", 1), "name": name, "input": {} })
        }
    }
}
