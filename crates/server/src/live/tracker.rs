//! Keeps one request's entry in the activity up to date.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use riffle_chat::{Summary, Timings, Update};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::activity::{Open, Phase};
use crate::hosted::Shared;

/// Between two reports of a speed.
pub const PERIOD: Duration = Duration::from_millis(200);
/// A live speed is that of this many periods.
const WINDOW: usize = 10;
/// The speed of a shorter reply says more about one lucky draft than about the machine.
const LEAST_TOKENS_FOR_RECORD: usize = 16;

/// Dropping it closes the entry.
pub struct Tracker {
    shared: Arc<Shared>,
    number: u64,
    cancel: Arc<Notify>,
    submitted: Instant,
    first_token: Option<Duration>,
    /// The time spent decoding and the tokens by then, about once a period.
    marks: VecDeque<(Duration, usize)>,
}

impl Tracker {
    pub fn new(shared: &Arc<Shared>, id: String, model: String, prompt_tokens: usize) -> Self {
        let (cancel, timings) = (Arc::new(Notify::new()), Timings { prompt_tokens, ..Timings::default() });
        let mut ledger = shared.activity.ledger();
        ledger.arrivals += 1;
        let (number, phase) = (ledger.arrivals, Phase::Queued);
        let open = Open {
            id,
            model,
            phase,
            timings,
            processed_tokens: 0,
            decode_rate: 0.0,
            cancel: Arc::clone(&cancel),
        };
        ledger.open.insert(number, open);
        let (shared, submitted) = (Arc::clone(shared), Instant::now());
        Self { shared, number, cancel, submitted, first_token: None, marks: VecDeque::new() }
    }

    pub async fn cancelled(&self) {
        self.cancel.notified().await;
    }

    /// `timings` includes the update.
    pub fn observe(&mut self, update: &Update, timings: Timings) {
        let activity = &self.shared.activity;
        let mut guard = activity.ledger();
        let ledger = &mut *guard;
        let Some(open) = ledger.open.get_mut(&self.number) else { return };
        open.timings = timings;
        match update {
            // A request that was suspended works through its prompt again.
            Update::Progress(progress) => {
                (open.phase, open.processed_tokens) = (Phase::Prefill, progress.processed);
                activity.announce("prefill", || open.json());
            }
            Update::Piece(_) => {
                (open.phase, open.processed_tokens) = (Phase::Decode, timings.prompt_tokens);
                if self.first_token.is_none() {
                    self.first_token = Some(self.submitted.elapsed());
                    ledger.last_prefill = Some((Instant::now(), timings.prefill_rate()));
                }
                if let Some(&(time, tokens)) = self.marks.front().filter(|(time, _)| timings.decode > *time) {
                    let gained = timings.reply_tokens.saturating_sub(tokens);
                    open.decode_rate = gained as f64 / (timings.decode - time).as_secs_f64();
                }
                if self.marks.back().is_none_or(|&(time, _)| timings.decode >= time + PERIOD) {
                    self.marks.push_back((timings.decode, timings.reply_tokens));
                    self.marks.drain(..self.marks.len().saturating_sub(WINDOW));
                    activity.announce("progress", || open.json());
                }
            }
            Update::Finished(summary) => {
                open.phase = Phase::Decode;
                let mut envelope = self.stats(summary);
                (envelope["id"], envelope["model"]) = (open.id.as_str().into(), open.model.as_str().into());
                activity.announce("completed", || json!({ "envelope": envelope }));
                ledger.remember(envelope);
                ledger.close(self.number);
                let rate = timings.decode_rate();
                if timings.reply_tokens >= LEAST_TOKENS_FOR_RECORD && rate > ledger.best_decode_rate {
                    ledger.best_decode_rate = rate;
                    activity.announce("new_max_tps", || json!({ "tok_s": rate }));
                }
            }
            Update::Failed(_) => ledger.close(self.number),
        }
    }

    /// `mtplx_stats`.
    pub fn stats(&self, Summary { timings, reasoning_tokens, .. }: &Summary) -> Value {
        json!({
            "decode_tok_s": timings.decode_rate(),
            "prefill_tok_s": timings.prefill_rate(),
            "ttft_s": self.first_token.unwrap_or(timings.prefill).as_secs_f64(),
            "prompt_tokens": timings.prompt_tokens,
            "completion_tokens": timings.reply_tokens,
            "reasoning_tokens": reasoning_tokens,
            "cached_tokens": timings.cached_tokens,
            "drafted_tokens": timings.drafted_tokens,
            "accepted_drafts": timings.accepted_tokens,
        })
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.shared.activity.ledger().close(self.number);
    }
}
