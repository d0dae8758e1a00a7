//! One module for each API that generates text, and the fields that they share.

pub mod anthropic;
mod asked;
mod blocks;
pub mod chat;
mod completions;
mod content;
mod files;
mod job;
mod llama;
pub mod logprobs;
mod openai;
mod prompt;
pub mod responses;
mod sampling;
pub mod scheduling;

use riffle_chat::{Delta, Piece, Summary, Timings};
use serde_json::{Value, json};

use crate::app::App;
use crate::body::Fields;
use crate::error::{ApiError, Result};

pub use completions::Completions;
pub use job::{Job, fill_numbers};
pub use llama::LlamaCompletion;

/// Reads one request, and then writes its reply, either whole or as a stream.
pub trait Dialect: Sized + Send + 'static {
    /// The field to blame when the engine refuses the prompt.
    const PROMPT: &str;

    fn read(app: &App, fields: Fields) -> Result<(Self, Job)>;

    /// What the request is listed and cancelled under. Every client can read it.
    fn id(&self) -> String;

    /// The pieces lack their alternatives, so the list that `listing` fills is left empty.
    fn whole(&mut self, pieces: &[Piece], summary: &Summary) -> Value;

    /// `None` unless log-probabilities were asked for.
    fn listing(&self) -> Option<logprobs::Listing> {
        None
    }

    fn opening(&mut self) -> Vec<Frame> {
        Vec::new()
    }

    /// Called as the prompt is worked through.
    fn running(&mut self, _prompt_tokens: usize, _cached_tokens: usize) -> Vec<Frame> {
        Vec::new()
    }

    /// Breaks a silence. Some clients do not count a comment as a sign of life.
    fn heartbeat(&mut self) -> Vec<Frame>;

    /// The last of these carries `prompt_progress`.
    fn progress(&mut self) -> Vec<Frame> {
        self.heartbeat()
    }

    fn piece(&mut self, piece: &Piece) -> Vec<Frame>;

    fn closing(&mut self, summary: &Summary) -> Vec<Frame>;

    /// Called now and then while the reply is written.
    fn speed(&mut self, _timings: &Timings) -> Option<Frame> {
        None
    }

    /// For a dialect that has a place for `mtplx_stats`.
    fn closing_with_stats(&mut self, summary: &Summary, _stats: Value) -> Vec<Frame> {
        self.closing(summary)
    }

    /// The status line has long been sent, so the error is the stream's last entry.
    fn failure(&mut self, error: &ApiError) -> Vec<Frame> {
        vec![Frame::Json(error.json())]
    }
}

/// One server-sent event.
pub enum Frame {
    Json(Value),
    /// An event whose name is its `type`.
    Named(Value),
    Done,
    Comment,
}

/// The name to reply under. Whatever name is asked for, the only model answers.
fn model_name(app: &App, fields: &mut Fields) -> Result<String> {
    let asked: Option<String> = fields.optional("model")?;
    Ok(asked.filter(|asked| app.names().contains(asked)).unwrap_or_else(|| app.name()))
}

/// 128 bits that no other client can guess.
pub fn random_id(prefix: &str) -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has a random source");
    format!("{prefix}{:032x}", u128::from_ne_bytes(bytes))
}

fn all_deltas<'a>(pieces: &'a [Piece], summary: &'a Summary) -> impl Iterator<Item = &'a Delta> {
    pieces.iter().flat_map(|piece| &piece.deltas).chain(&summary.deltas)
}

fn whole_text(pieces: &[Piece], summary: &Summary) -> String {
    pieces.iter().map(|piece| &piece.text).chain([&summary.tail]).map(String::as_str).collect()
}

/// llama-server's `timings`, which its clients look for in the OpenAI routes too.
fn timings(timings: &Timings) -> Value {
    let per_token_ms = |rate: f64| if rate > 0.0 { 1000.0 / rate } else { 0.0 };
    json!({
        "cache_n": timings.cached_tokens,
        "prompt_n": timings.computed_tokens(),
        "prompt_ms": timings.prefill.as_secs_f64() * 1000.0,
        "prompt_per_token_ms": per_token_ms(timings.prefill_rate()),
        "prompt_per_second": timings.prefill_rate(),
        "predicted_n": timings.reply_tokens,
        "predicted_ms": timings.decode.as_secs_f64() * 1000.0,
        "predicted_per_token_ms": per_token_ms(timings.decode_rate()),
        "predicted_per_second": timings.decode_rate(),
        "draft_n": timings.drafted_tokens,
        "draft_n_accepted": timings.accepted_tokens,
    })
}
