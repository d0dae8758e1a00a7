//! OpenAI's `/v1/completions`.

use std::sync::Arc;

use riffle_chat::{Ending, Piece, Summary, Tokenizer};
use serde_json::{Map, Value, json};

use super::logprobs::LogprobsList;
use super::openai::{Envelope, Names};
use super::{Dialect, Frame, full_text, logprobs, prompt, sampling, scheduling};
use crate::body::Fields;
use crate::error::Result;
use crate::generator::{Feature, PreparedRequest};
use crate::model_handle::ModelHandle;

const NAMES: Names = Names { id: "cmpl-", full_response: "text_completion", chunk: "text_completion" };
const DEFAULT_MAX_TOKENS: usize = 16;

pub struct Completions {
    envelope: Envelope,
    tokenizer: Arc<Tokenizer>,
    wants_logprobs: bool,
    /// Where the next token starts in the reply, in characters.
    offset: usize,
}

impl Dialect for Completions {
    fn read(model: &ModelHandle, mut fields: Fields) -> Result<(Self, PreparedRequest)> {
        let local = model.require_local(Feature::TokenRoutes)?;
        fields.refuse("suffix", &[json!("")])?;
        fields.refuse("echo", &[json!(false)])?;
        let envelope = Envelope::read(NAMES, model, &mut fields)?;
        let tokenizer = Arc::clone(&local.chat.tokenizer);
        let mut generation = local.chat.generation(prompt::read(&local.chat, &mut fields)?);
        generation.max_tokens = DEFAULT_MAX_TOKENS;
        generation.logprobs = fields.within("logprobs", 0..=logprobs::MAX_ALTERNATIVES)?;
        sampling::read(Some(&tokenizer), &mut fields, &mut generation)?;
        scheduling::read(&mut fields, &mut generation)?;
        Ok((
            Self { envelope, tokenizer, wants_logprobs: generation.logprobs.is_some(), offset: 0 },
            generation.into(),
        ))
    }

    fn prompt_field(&self) -> &'static str {
        prompt::FIELD
    }

    fn id(&self) -> String {
        self.envelope.id.clone()
    }

    fn full_response(&mut self, pieces: &[Piece], summary: &Summary) -> Value {
        let choice = json!({ "text": full_text(pieces, summary), "logprobs": self.logprobs(pieces, &[]) });
        self.envelope.full_response(choice, finish_reason(summary), summary)
    }

    fn logprobs_list(&self) -> Option<LogprobsList> {
        let (pointer, tokenizer) = ("/choices/0/logprobs/top_logprobs", Arc::clone(&self.tokenizer));
        self.wants_logprobs.then_some(LogprobsList { pointer, tokenizer, write: alternatives })
    }

    fn heartbeat(&mut self) -> Vec<Frame> {
        vec![self.envelope.chunk(json!({ "text": "", "logprobs": null }))]
    }

    fn piece(&mut self, piece: &Piece) -> Vec<Frame> {
        if piece.text.is_empty() && (piece.is_stop_token || !self.wants_logprobs) {
            return Vec::new();
        }
        let logprobs =
            self.logprobs(std::slice::from_ref(piece), alternatives(&self.tokenizer, piece).as_slice());
        vec![self.envelope.chunk(json!({ "text": piece.text, "logprobs": logprobs }))]
    }

    fn closing(&mut self, summary: &Summary) -> Vec<Frame> {
        self.envelope.closing(
            json!({ "text": summary.tail, "logprobs": null }),
            finish_reason(summary),
            summary,
        )
    }
}

fn finish_reason(summary: &Summary) -> &'static str {
    if summary.ending == Ending::Length { "length" } else { "stop" }
}

/// One entry of `top_logprobs`, which always includes the chosen token.
fn alternatives(tokenizer: &Tokenizer, piece: &Piece) -> Option<Value> {
    let (position, mut alternatives) = (logprobs::of_content(tokenizer, piece)?, Map::new());
    for candidate in position.top_logprobs.iter().chain([&position.chosen]) {
        alternatives.entry(&candidate.token).or_insert(candidate.logprob.into());
    }
    Some(alternatives.into())
}

impl Completions {
    /// This route's own layout: one list for each property.
    fn logprobs(&mut self, pieces: &[Piece], top: &[Value]) -> Option<Value> {
        let (mut tokens, mut chosen, mut offsets) = (Vec::new(), Vec::new(), Vec::new());
        for piece in pieces {
            let Some(position) = logprobs::of_content(&self.tokenizer, piece) else { continue };
            tokens.push(position.chosen.token);
            chosen.push(position.chosen.logprob);
            offsets.push(self.offset);
            if !self.tokenizer.is_control(piece.token) {
                let starts_character = |byte: &&u8| !matches!(byte, 0x80..=0xBF);
                self.offset += self.tokenizer.bytes(piece.token).iter().filter(starts_character).count();
            }
        }
        let lists = || json!({ "tokens": tokens, "token_logprobs": chosen, "top_logprobs": top, "text_offset": offsets });
        self.wants_logprobs.then(lists)
    }
}
