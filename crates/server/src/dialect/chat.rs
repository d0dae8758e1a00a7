//! OpenAI's `/v1/chat/completions`.

use std::sync::Arc;

use riffle_chat::{Generation, Piece, Summary, Tokenizer};
use serde_json::{Value, json};

use super::openai::{Envelope, Names};
use super::{Dialect, Frame, logprobs, messages, sampling, scheduling, whole_text};
use crate::app::Served;
use crate::body::Fields;
use crate::error::{ApiError, Result};

const NAMES: Names = Names { id: "chatcmpl", whole: "chat.completion", chunk: "chat.completion.chunk" };

pub struct ChatCompletions {
    envelope: Envelope,
    tokenizer: Arc<Tokenizer>,
    wants_logprobs: bool,
}

impl Dialect for ChatCompletions {
    const PROMPT: &str = "messages";

    fn read(served: &Served, mut fields: Fields) -> Result<(Self, Generation)> {
        refuse_missing_features(&fields)?;
        let envelope = Envelope::read(NAMES, served, &mut fields)?;
        let wants_logprobs = fields.flag("logprobs")?;
        let alternatives = fields.within("top_logprobs", 0..=logprobs::MAX_ALTERNATIVES)?.unwrap_or(0);
        if alternatives > 0 && !wants_logprobs {
            return Err(fields.invalid("top_logprobs", "needs logprobs to be true"));
        }
        let prompt = served.chat.prompt(&messages::read(&mut fields)?);
        let prompt = prompt.map_err(|error| ApiError::from_prompt(Self::PROMPT, error))?;
        let mut generation = served.chat.generation(prompt);
        generation.logprobs = wants_logprobs.then_some(alternatives);
        sampling::read(served, &mut fields, &mut generation)?;
        scheduling::read(&mut fields, &mut generation)?;
        Ok((Self { envelope, tokenizer: Arc::clone(&served.chat.tokenizer), wants_logprobs }, generation))
    }

    fn whole(&mut self, pieces: &[Piece], summary: &Summary) -> Value {
        let message = json!({ "role": "assistant", "content": whole_text(pieces, summary), "refusal": null });
        self.envelope.whole(json!({ "message": message, "logprobs": self.logprobs(pieces) }), summary)
    }

    fn opening(&mut self) -> Vec<Frame> {
        vec![
            self.envelope.chunk(json!({ "delta": { "role": "assistant", "content": "" }, "logprobs": null })),
        ]
    }

    fn heartbeat(&mut self) -> Frame {
        self.envelope.chunk(silent_choice())
    }

    fn piece(&mut self, piece: &Piece) -> Vec<Frame> {
        if piece.text.is_empty() && (piece.is_stop_token || !self.wants_logprobs) {
            return Vec::new();
        }
        let logprobs = self.logprobs(std::slice::from_ref(piece));
        vec![self.envelope.chunk(json!({ "delta": { "content": piece.text }, "logprobs": logprobs }))]
    }

    fn closing(&mut self, summary: &Summary) -> Vec<Frame> {
        let mut frames = Vec::new();
        if !summary.tail.is_empty() {
            frames
                .push(self.envelope.chunk(json!({ "delta": { "content": summary.tail }, "logprobs": null })));
        }
        frames.extend(self.envelope.closing(silent_choice(), summary));
        frames
    }
}

impl ChatCompletions {
    fn logprobs(&self, pieces: &[Piece]) -> Option<Value> {
        let content: Vec<_> =
            pieces.iter().filter_map(|piece| logprobs::of_content(&self.tokenizer, piece)).collect();
        self.wants_logprobs.then(|| json!({ "content": content, "refusal": null }))
    }
}

fn silent_choice() -> Value {
    json!({ "delta": {}, "logprobs": null })
}

fn refuse_missing_features(fields: &Fields) -> Result<()> {
    fields.refuse("tools", &[json!([])])?;
    fields.refuse("functions", &[json!([])])?;
    fields.refuse("tool_choice", &[json!("none"), json!("auto")])?;
    fields.refuse("function_call", &[json!("none"), json!("auto")])?;
    fields.refuse("modalities", &[json!(["text"])])?;
    ["audio", "web_search_options", "reasoning_effort", "thinking_token_budget", "preserve_thinking"]
        .into_iter()
        .try_for_each(|name| fields.refuse(name, &[]))
}
