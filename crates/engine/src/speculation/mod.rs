//! Speculative decoding: proposes a reply's next tokens, and decides how many are worth a row each.
//!
//! A request's `proposer` holds its `ngrams`, its client's `prediction` and the draft model's latest proposal,
//! and scores them against the tokens that really follow to learn their `acceptance` rates. The `controller`
//! weighs those against the `costs` that it has measured. Nothing here can change a reply: a draft token counts
//! only if the sampler draws the same token.

mod acceptance;
mod controller;
mod costs;
mod draft_tokens;
mod ngrams;
mod prediction;
mod probing;
mod proposer;
mod ranking;

pub use controller::{DraftController, DraftDecision, SequenceDraft};
pub use draft_tokens::{DraftTokens, MAX_DRAFT_TOKENS};
pub use proposer::Proposer;
