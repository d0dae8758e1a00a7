//! Sizes the chunks of prompts by how long rows have been taking.

use std::time::Duration;

use super::Batch;
use crate::cache::NEAR;

/// The longest that a step should take with one prompt to itself: a cancellation waits this long.
const SECONDS_ALONE: f64 = 3.0;
/// And when others are waiting on it. With a snapshot and a poor guess, a gap stays under a second.
const SECONDS_SHARED: f64 = 0.4;
/// Where a step of replies alone is about that slow, so short a chunk would be mostly overhead.
const REPLY_STEPS_SHARED: f64 = 2.5;
/// The chunk before anything has been measured.
const FIRST_ROWS: usize = 64;
/// The depth at which attention is taken to double the cost of a row. Low, so that guesses err long.
const DOUBLING_DEPTH: f64 = 4096.0;

pub struct Pace {
    decode_share: f64,
    /// Seconds for a row, and the depth at which that was measured.
    measured: Option<(f64, usize)>,
    /// Seconds for a step of replies alone.
    reply_step: Option<f64>,
    /// Seconds for which replies are still to run alone.
    owed: f64,
}

/// The seconds of one step.
pub struct Budget {
    allowed: f64,
    if_shared: f64,
    spent: f64,
}

impl Budget {
    /// Once one prompt has rows, others must not hold up its first token.
    pub fn share(&mut self) {
        self.allowed = self.allowed.min(self.if_shared);
    }

    /// Gives the tower the step's seconds, if a prompt has not had any of them.
    pub fn take_whole(&mut self) -> Option<f64> {
        let is_whole = self.spent == 0.0;
        if is_whole {
            self.spent = self.allowed;
        }
        is_whole.then_some(self.if_shared)
    }
}

impl Pace {
    pub fn new(decode_share: f64) -> Self {
        Self { decode_share, measured: None, reply_step: None, owed: 0.0 }
    }

    /// `None` while it is the replies' turn.
    pub fn budget(&mut self, has_replies: bool, is_shared: bool) -> Option<Budget> {
        if !has_replies {
            self.owed = 0.0;
        }
        let if_shared = SECONDS_SHARED.max(REPLY_STEPS_SHARED * self.reply_step.unwrap_or(0.0));
        let allowed = if is_shared { if_shared } else { SECONDS_ALONE.max(if_shared) };
        (self.owed <= 0.0).then_some(Budget { allowed, if_shared, spent: 0.0 })
    }

    /// How many of `wanted` rows at `depth` fit in the budget. The first to ask always gets a few.
    pub fn spend(&self, budget: &mut Budget, depth: usize, wanted: usize) -> usize {
        let each = self.row_seconds(depth).unwrap_or(SECONDS_ALONE / FIRST_ROWS as f64);
        let affordable = ((budget.allowed - budget.spent) / each) as usize / NEAR * NEAR;
        let rows = wanted.min(affordable.max(if budget.spent == 0.0 { NEAR } else { 0 }));
        budget.spent += rows as f64 * each;
        rows
    }

    pub fn record(&mut self, batch: &Batch, took: Duration) {
        let seconds = took.as_secs_f64();
        let Some((rows, depth)) = batch.largest_chunk() else {
            // It rises slowly, so that one hiccup does not license a long chunk.
            self.reply_step = Some(self.reply_step.map_or(seconds, |last| seconds.min(last * 1.5 + 1e-3)));
            self.owed -= seconds;
            return;
        };
        self.owed = if rows < NEAR { self.owed - seconds } else { seconds * self.decode_share };
        // A small step is mostly the one pass over the weights. It can only show that rows are cheap.
        let each = (seconds / batch.rows() as f64).max(f64::MIN_POSITIVE);
        let is_telling = rows >= NEAR && seconds > SECONDS_SHARED / 2.0;
        if is_telling || self.row_seconds(depth).is_none_or(|expected| each < expected) {
            self.measured = Some((each, depth));
        }
    }

    pub fn record_turn(&mut self, took: Duration) {
        self.owed = took.as_secs_f64() * self.decode_share;
    }

    fn row_seconds(&self, depth: usize) -> Option<f64> {
        let (seconds, measured_at) = self.measured?;
        let growth = (DOUBLING_DEPTH + depth as f64) / (DOUBLING_DEPTH + measured_at as f64);
        Some(seconds * growth.max(1.0))
    }
}
