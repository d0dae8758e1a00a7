//! Chunked prefill: sizes each chunk of a prompt by how long rows have been taking.

use std::time::Duration;

use super::Batch;
use crate::cache::NEAR_TOKENS;

/// The longest that a step should take with one prompt to itself: a cancellation waits this long.
const SECONDS_ALONE: f64 = 3.0;
/// The longest that a step should take while other requests wait on it. Even with a snapshot and a poor
/// estimate, the gap between tokens stays under a second.
const SECONDS_SHARED: f64 = 0.4;
/// A shared step may take this many decode steps, if that is longer. On a slow machine a shorter chunk would
/// be mostly overhead.
const REPLY_STEPS_SHARED: f64 = 2.5;
/// The chunk before anything has been measured.
const FIRST_ROWS: usize = 64;
/// The depth at which attention is assumed to double the cost of a row. Low, so that times are overestimated.
const DOUBLING_DEPTH: f64 = 4096.0;

pub struct ChunkSizer {
    decode_share: f64,
    /// Seconds for a row, and the depth at which that was measured.
    measured: Option<(f64, usize)>,
    /// Seconds for a step of replies alone.
    reply_step: Option<f64>,
    /// Seconds for which replies are still to run alone.
    owed: f64,
}

/// The seconds that one step may spend on prefill.
pub struct TimeBudget {
    allowed: f64,
    if_shared: f64,
    spent: f64,
}

impl TimeBudget {
    /// Shortens the step once one prompt has rows, so that other prompts do not delay its first token.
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

impl ChunkSizer {
    pub fn new(decode_share: f64) -> Self {
        Self { decode_share, measured: None, reply_step: None, owed: 0.0 }
    }

    /// `None` while decoding is to run alone.
    pub fn budget(&mut self, has_replies: bool, is_shared: bool) -> Option<TimeBudget> {
        if !has_replies {
            self.owed = 0.0;
        }
        let if_shared = SECONDS_SHARED.max(REPLY_STEPS_SHARED * self.reply_step.unwrap_or(0.0));
        let allowed = if is_shared { if_shared } else { SECONDS_ALONE.max(if_shared) };
        (self.owed <= 0.0).then_some(TimeBudget { allowed, if_shared, spent: 0.0 })
    }

    /// How many of `wanted` rows at `depth` fit in the budget. The first to ask always gets a few.
    pub fn spend(&self, budget: &mut TimeBudget, depth: usize, wanted: usize) -> usize {
        let each = self.row_seconds(depth).unwrap_or(SECONDS_ALONE / FIRST_ROWS as f64);
        let affordable = ((budget.allowed - budget.spent) / each) as usize / NEAR_TOKENS * NEAR_TOKENS;
        let rows = wanted.min(affordable.max(if budget.spent == 0.0 { NEAR_TOKENS } else { 0 }));
        budget.spent += rows as f64 * each;
        rows
    }

    pub fn record(&mut self, batch: &Batch, took: Duration) {
        let seconds = took.as_secs_f64();
        let Some((rows, depth)) = batch.largest_chunk() else {
            // The estimate rises slowly, so that one slow step does not allow a long chunk.
            self.reply_step = Some(self.reply_step.map_or(seconds, |last| seconds.min(last * 1.5 + 1e-3)));
            self.owed -= seconds;
            return;
        };
        self.owed = if rows < NEAR_TOKENS { self.owed - seconds } else { seconds * self.decode_share };
        // A small step is mostly the one pass over the weights. It can only show that rows are cheap.
        let each = (seconds / batch.rows() as f64).max(f64::MIN_POSITIVE);
        let is_telling = rows >= NEAR_TOKENS && seconds > SECONDS_SHARED / 2.0;
        if is_telling || self.row_seconds(depth).is_none_or(|expected| each < expected) {
            self.measured = Some((each, depth));
        }
    }

    pub fn record_encoder_turn(&mut self, took: Duration) {
        self.owed = took.as_secs_f64() * self.decode_share;
    }

    fn row_seconds(&self, depth: usize) -> Option<f64> {
        let (seconds, measured_at) = self.measured?;
        let growth = (DOUBLING_DEPTH + depth as f64) / (DOUBLING_DEPTH + measured_at as f64);
        Some(seconds * growth.max(1.0))
    }
}
