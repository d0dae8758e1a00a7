//! When a conversation is expected to send its next request.

use std::time::Duration;

use super::limits::NEAR_TOKENS;

/// What a request, and each cache entry that it saves, knows of how its conversation has behaved.
#[derive(Clone, Copy, Default)]
pub struct ReuseForecast {
    /// The turn at which the request started, counted from 1.
    pub turn: u64,
    pub absence: Option<Absence>,
    /// The client changed the last reply before sending it back, as when reasoning is dropped.
    pub rewrites_replies: bool,
}

#[derive(Clone, Copy)]
pub struct Absence {
    pub turns: u64,
    pub time: Duration,
}

impl ReuseForecast {
    /// Whether the next request will probably diverge from an entry of `len` tokens before the entry's end.
    pub fn will_diverge_before(&self, len: usize, prompt_end: usize) -> bool {
        self.rewrites_replies && len > prompt_end + NEAR_TOKENS
    }

    /// The conversation `returner` has come back to find its work evicted. A conversation that began during
    /// that absence has no history yet, and is assumed to behave the same.
    pub fn learn_from(&mut self, returner: &Self) {
        let began_meanwhile = |absence: &Absence| self.turn + absence.turns > returner.turn;
        if self.absence.is_none() && returner.absence.as_ref().is_some_and(began_meanwhile) {
            *self = Self { turn: self.turn, ..*returner };
        }
    }
}
