//! What becomes of the requests when a step fails, or the engine stops.

use super::{Ending, Scheduler, Sequence};
use crate::speculation::DraftTokens;
use crate::step_context::StepContext;
use crate::{Failure, Stats};

/// A request fails after being in this many failed steps. Otherwise a fault that only shows in a batch would
/// have its reply recomputed for each token.
const MAX_SUSPICIONS: usize = 3;

impl Scheduler {
    /// After a failed step. A request that was alone fails. Several become suspects, and each runs
    /// alone until its next token, so that only the one at fault fails.
    pub fn fail_or_isolate_running(&mut self, failure: &Failure, ctx: &mut StepContext) {
        if self.running.len() == 1 {
            return self.fail_running(failure, ctx);
        }
        self.encoder_cache.abandon_work();
        while !self.running.is_empty() {
            let mut sequence = self.release(0, false, ctx);
            sequence.queue.is_suspect = true;
            sequence.draft_tokens = DraftTokens::default();
            sequence.queue.suspicions += 1;
            if sequence.queue.suspicions > MAX_SUSPICIONS {
                sequence.end(Ending::Broken(failure.clone()));
            }
            self.wait(sequence);
        }
        self.retire(ctx);
    }

    /// Runs a suspect alone, preempting all other requests. Returns whether there is a suspect.
    pub(super) fn isolate_suspect(&mut self, ctx: &mut StepContext) -> bool {
        if self.running.iter().any(|running| running.sequence.queue.is_suspect) {
            return true;
        }
        let Some(index) = self.waiting.iter().position(|sequence| sequence.queue.is_suspect) else {
            return false;
        };
        while !self.running.is_empty() {
            self.preempt(0, ctx);
        }
        let hit = self.cache.find(&mut self.waiting[index].block_table);
        let slot = self.slots.take().expect("no request is running");
        self.start(index, slot, hit, ctx);
        true
    }

    /// Fails the running requests. Their pages and slots may be half written, so nothing is cached.
    pub fn fail_running(&mut self, failure: &Failure, ctx: &mut StepContext) {
        for running in &mut self.running {
            running.sequence.end(Ending::Broken(failure.clone()));
        }
        self.encoder_cache.abandon_work();
        self.retire(ctx);
    }

    /// Ends the running requests, keeping their work.
    pub fn interrupt_running(&mut self, failure: &Failure, ctx: &mut StepContext) {
        for running in &mut self.running {
            running.sequence.end(Ending::Interrupted(failure.clone()));
        }
        self.retire(ctx);
    }

    pub fn fail_waiting(&mut self, failure: &Failure) {
        self.stats.failed += self.waiting.len() as u64;
        self.waiting.iter_mut().for_each(|sequence| sequence.end(Ending::Interrupted(failure.clone())));
        self.ended.append(&mut self.waiting);
    }

    /// Gives up every request without touching the cache, which a panic may have left in any state.
    pub fn into_requests(self) -> impl Iterator<Item = Sequence> {
        self.ended
            .into_iter()
            .chain(self.running.into_iter().map(|running| running.sequence))
            .chain(self.waiting)
    }

    /// Continues the statistics of the scheduler that this one replaces.
    pub fn inheriting(self, stats: Stats) -> Self {
        Self { stats, ..self }
    }
}
