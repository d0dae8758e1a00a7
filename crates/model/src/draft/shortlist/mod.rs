//! The tokens that a draft scores in place of the whole vocabulary.
//!
//! The `frequent` tokens' rows of the output matrix are a smaller `matrix` on the back end. The rare tokens of each
//! sequence's `context` change from round to round, so the host scores those. A token that is in neither is never
//! proposed, which costs a round its remaining tokens and changes no reply.

mod context;
mod frequent;
mod matrix;

use riffle_ops::{Candidate, Step};

use context::ContextTokens;
pub use frequent::FrequentTokens;
pub use matrix::ShortMatrix;

/// The rare tokens that are scored for one sequence.
pub const CONTEXT_TOKENS: usize = 128;

/// A sequence's rare tokens. Each keeps its index while it stays, and so do its rows in a [`ShortMatrix`].
pub type Listed = [Option<u32>; CONTEXT_TOKENS];

pub struct Shortlist {
    frequent: FrequentTokens,
    /// One for each slot.
    contexts: Vec<ContextTokens>,
}

impl Shortlist {
    pub fn new(frequent: FrequentTokens, slots: usize) -> Self {
        Self { frequent, contexts: vec![ContextTokens::EMPTY; slots] }
    }

    pub fn frequent(&self) -> &FrequentTokens {
        &self.frequent
    }

    pub fn note_context(&mut self, slot: usize, tokens: &[u32]) {
        self.contexts[slot].update(tokens, &self.frequent);
    }

    /// If one sequence needs the whole matrix, the others may as well have it too.
    pub fn suits(&self, step: &Step) -> bool {
        step.spans().iter().all(|span| self.contexts[span.slot].is_covered)
    }

    pub fn listed(&self, slot: usize) -> &Listed {
        &self.contexts[slot].listed
    }

    /// Turns candidates from rows of the frequent matrix into tokens, and adds the listed tokens with their `logits`.
    pub fn complete(&self, slot: usize, logits: [f32; CONTEXT_TOKENS], candidates: &mut Vec<Candidate>) {
        candidates.iter_mut().for_each(|candidate| candidate.token = self.frequent.token(candidate.token));
        let scored = self.listed(slot).iter().zip(logits).filter(|(_, logit)| logit.is_finite());
        candidates.extend(
            scored.filter_map(|(&token, logit)| Some(Candidate { token: token?, logit, raw: logit })),
        );
    }
}
