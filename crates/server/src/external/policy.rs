//! What a model cannot do when it runs in another program, and why.

use axum::http::StatusCode;

use super::{External, Kind};
use crate::error::ApiError;

const NO_TOKENS: &str = "riffle exchanges only text with it, and never sees a token";

/// `token_routes` are the plain completions, `/tokenize`, `/detokenize` and scoring.
const EVERY_ENGINE: [(&str, &str); 4] = [
    ("logprobs", NO_TOKENS),
    ("logit_bias", NO_TOKENS),
    ("token_routes", "riffle sends it only conversations: use Chat Completions, Responses or Messages"),
    ("memory_release", "its memory is freed by unloading the model"),
];
const LLAMA_SERVER: [(&str, &str); 3] = [
    ("pdf", "it reads no PDFs"),
    ("cache_salt", "it cannot keep caches apart"),
    ("priority", "it takes requests as they come"),
];

impl External {
    /// Each feature with its reason.
    pub fn lacks(&self) -> impl Iterator<Item = (&'static str, String)> {
        let own: &[_] = if self.kind == Kind::LlamaServer { &LLAMA_SERVER } else { &[] };
        let engine = self.kind.name();
        let explain = move |&(feature, why): &(&'static str, &str)| {
            (feature, format!("this model runs in {engine}, and {why}"))
        };
        EVERY_ENGINE.iter().chain(own).map(explain)
    }

    /// The 400 for a request that needs `feature`, if the engine lacks it.
    pub(crate) fn refusal(&self, feature: &str) -> Option<ApiError> {
        let (_, reason) = self.lacks().find(|(lacked, _)| *lacked == feature)?;
        Some(ApiError::new(StatusCode::BAD_REQUEST, "unsupported_by_engine", reason))
    }

    /// The same, for a `field` that asks for it.
    pub(crate) fn check(&self, feature: &str, field: &str) -> Result<(), ApiError> {
        let Some(mut error) = self.refusal(feature) else { return Ok(()) };
        error.message = format!("{field}: {}", error.message);
        Err(error.at(field))
    }
}
