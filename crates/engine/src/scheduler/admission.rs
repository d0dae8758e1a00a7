//! Starts waiting requests, and preempts running ones when slots or KV pages run out.

use super::{Ending, RunningSequence, Scheduler, Sequence};
use crate::Failure;
use crate::cache::CacheHit;
use crate::step_context::StepContext;

/// A prompt with at most this many tokens left may take the slot of one with `LONG_PROMPT` or more.
const SHORT_PROMPT: usize = 256;
const LONG_PROMPT: usize = 1024;

impl Scheduler {
    /// Allocates a page for each sequence that has filled its last one, preempting the youngest as needed.
    pub(super) fn grow(&mut self, ctx: &mut StepContext) {
        self.running.sort_unstable_by_key(|running| running.sequence.queue.seniority());
        let mut index = 0;
        while let Some(running) = self.running.get_mut(index) {
            if self.cache.grow(&mut running.sequence.block_table, ctx) {
                index += 1;
            } else {
                self.preempt(self.running.len() - 1, ctx);
            }
        }
    }

    /// Starts waiting requests in turn, up to the first that there is no room for.
    pub(super) fn admit(&mut self, ctx: &mut StepContext) {
        self.running.iter_mut().for_each(|running| running.sequence.queue.follower = None);
        self.waiting.sort_unstable_by_key(|sequence| sequence.queue.start_order());
        let mut index = 0;
        while let Some(sequence) = self.waiting.get_mut(index) {
            let hit = self.cache.find(&mut sequence.block_table);
            sequence.queue.left = sequence.block_table.tokens().len() - hit.len;
            if self.is_better_off_waiting(index, hit) {
                index += 1;
                continue;
            }
            let shortfall = self.cache.shortfall(&self.waiting[index].block_table, hit);
            if let Some(slot) = (shortfall == 0).then(|| self.slots.take()).flatten() {
                self.start(index, slot, hit, ctx);
            } else if let Some(victim) = self.victim(&self.waiting[index], shortfall) {
                self.running[victim].sequence.queue.overtakes += 1;
                self.preempt(victim, ctx);
            } else {
                return;
            }
        }
    }

    /// Whether a waiting request should stay waiting: a running request is about to compute its prefix, or is
    /// reading the disk when it needs the disk too.
    fn is_better_off_waiting(&mut self, index: usize, hit: CacheHit) -> bool {
        let follower = &self.waiting[index];
        for RunningSequence { sequence: leader, .. } in &mut self.running {
            if hit.is_on_disk() && leader.block_table.is_restoring() {
                return true;
            }
            if !leader.is_decoding()
                && let Some(len) =
                    self.cache.arrange_prefix_sharing(&mut leader.block_table, &follower.block_table, hit)
            {
                leader.queue.follower.get_or_insert((follower.queue.priority, len));
                return true;
            }
        }
        false
    }

    pub(super) fn start(&mut self, index: usize, slot: u32, hit: CacheHit, ctx: &mut StepContext) {
        let mut sequence = self.waiting.remove(index);
        for other in &mut self.waiting {
            other.queue.overtakes += usize::from(other.queue.arrival < sequence.queue.arrival);
        }
        sequence.start(ctx.now, self.drafting.uses_ngrams);
        // Pushed first, because the model may panic, and a restart fails only the requests that the scheduler
        // holds.
        self.running.push(RunningSequence { sequence, slot });
        let sequence = &mut self.running.last_mut().expect("it was just added").sequence;
        match self.cache.allocate(&mut sequence.block_table, slot, hit, ctx) {
            Ok(()) if sequence.block_table.is_restoring() => {}
            Ok(()) => sequence.report_start(false, &mut self.stats),
            Err(error) => sequence.end(Ending::Broken(Failure::Engine(error.to_string()))),
        }
    }

    /// The running request to preempt for `waiter`, if preemption can free enough.
    fn victim(&self, waiter: &Sequence, shortfall: usize) -> Option<usize> {
        let gives_way = |sequence: &Sequence| {
            // A cached prompt whose pages are not needed loses nothing by being preempted.
            let can_pause = shortfall == 0 && sequence.block_table.is_cached() && self.cache.can_save();
            let is_far_longer = waiter.queue.left <= SHORT_PROMPT && sequence.pending().len() >= LONG_PROMPT;
            let (theirs, ours) = (sequence.queue.priority, waiter.queue.priority);
            let is_lesser = theirs > ours || theirs == ours && can_pause && is_far_longer;
            is_lesser && !sequence.queue.is_overdue() && !sequence.block_table.is_restoring()
        };
        let sequences = self.running.iter().map(|running| &running.sequence);
        let victims = sequences.enumerate().filter(|(_, sequence)| gives_way(sequence));
        let pages: usize = victims.clone().map(|(_, sequence)| sequence.block_table.pages().len()).sum();
        let junior = victims.max_by_key(|(_, sequence)| sequence.queue.seniority());
        junior.filter(|_| pages >= shortfall).map(|(index, _)| index)
    }

    /// Frees a running request's slot and pages and puts it back in the queue. Its work stays in the prefix
    /// cache.
    pub(super) fn preempt(&mut self, index: usize, ctx: &mut StepContext) {
        self.stats.preemptions += 1;
        let sequence = self.stop_running(index, ctx);
        self.wait(sequence);
    }
}
