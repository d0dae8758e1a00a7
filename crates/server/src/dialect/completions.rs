//! OpenAI's `/v1/completions`.

use std::sync::Arc;

use riffle_chat::{Ending, Piece, Summary, Tokenizer};
use serde_json::{Map, Value, json};

use super::logprobs::Listing;
use super::openai::{Envelope, Names};
use super::{Dialect, Frame, Job, logprobs, prompt, sampling, scheduling, whole_text};
use crate::app::App;
use crate::body::Fields;
use crate::error::Result;

const NAMES: Names = Names { id: "cmpl-", whole: "text_completion", chunk: "text_completion" };
const DEFAULT_MAX_TOKENS: usize = 16;

pub struct Completions {
    envelope: Envelope,
    tokenizer: Arc<Tokenizer>,
    wants_logprobs: bool,
    /// Where the next token starts in the reply, in characters.
    offset: usize,
}

impl Dialect for Completions {
    const PROMPT: &str = prompt::FIELD;

    fn read(app: &App, mut fields: Fields) -> Result<(Self, Job)> {
        let served = app.served()?;
        fields.refuse("suffix", &[json!("")])?;
        fields.refuse("echo", &[json!(false)])?;
        let envelope = Envelope::read(NAMES, app, &mut fields)?;
        let tokenizer = Arc::clone(&served.chat.tokenizer);
        let mut generation = served.chat.generation(prompt::read(&served.chat, &mut fields)?);
        generation.max_tokens = DEFAULT_MAX_TOKENS;
        generation.logprobs = fields.within("logprobs", 0..=logprobs::MAX_ALTERNATIVES)?;
        sampling::read(Some(&tokenizer), &mut fields, &mut generation)?;
        scheduling::read(&mut fields, &mut generation)?;
        Ok((
            Self { envelope, tokenizer, wants_logprobs: generation.logprobs.is_some(), offset: 0 },
            generation.into(),
        ))
    }

    fn id(&self) -> String {
        self.envelope.id.clone()
    }

    fn whole(&mut self, pieces: &[Piece], summary: &Summary) -> Value {
        let choice = json!({ "text": whole_text(pieces, summary), "logprobs": self.logprobs(pieces, &[]) });
        self.envelope.whole(choice, finish_reason(summary), summary)
    }

    fn listing(&self) -> Option<Listing> {
        let (pointer, tokenizer) = ("/choices/0/logprobs/top_logprobs", Arc::clone(&self.tokenizer));
        self.wants_logprobs.then_some(Listing { pointer, tokenizer, write: alternatives })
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

/// The chosen token is always among them.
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
