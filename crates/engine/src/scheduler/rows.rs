//! Shares out the rows of a step.

use super::pace::Budget;
use super::{Batch, Running, Scheduler, Sequence};
use crate::Priority;
use crate::cache::NEAR;

/// A prompt that has had no rows in this many chunks goes first in the next.
const MAX_PASSES: usize = 8;

impl Scheduler {
    pub(super) fn fill(&mut self, batch: &mut Batch) {
        self.running.sort_unstable_by_key(|running| urgency(&running.sequence));
        for Running { sequence, slot } in &mut self.running {
            if sequence.is_decoding() {
                batch.add(sequence, *slot, 1);
            }
        }
        (batch.replies, batch.reply_rows) = (batch.step.spans().len(), batch.rows());

        let is_starved = |running: &Running| running.sequence.standing.passes >= MAX_PASSES;
        let is_restoring = |running: &Running| running.sequence.lease.is_restoring();
        let is_shared =
            batch.reply_rows > 0 || self.running.iter().any(|one| is_starved(one) || is_restoring(one));
        let mut budget = self.pace.budget(batch.reply_rows > 0, is_shared);
        let is_chunk = budget.is_some();
        for Running { sequence, slot } in &mut self.running {
            if sequence.is_decoding() || sequence.lease.is_restoring() {
                continue;
            }
            let ready = self.gallery.ready_rows(&sequence.images, sequence.lease.computed());
            if ready == 0
                && let Some(seconds) = budget.as_mut().and_then(Budget::take_whole)
            {
                (batch.tower_turn, sequence.standing.passes) = (Some((*slot, seconds)), 0);
                continue;
            }
            let (wanted, before) =
                (sequence.lease.rows_to_stop().min(ready).min(batch.free_rows()), batch.rows());
            let rows = match &mut budget {
                // The last few rows of a prompt are all but free, and its client is waiting for them.
                _ if sequence.pending().len() <= NEAR => wanted,
                Some(budget) => self.pace.spend(budget, sequence.lease.computed(), wanted),
                None => 0,
            };
            batch.add(sequence, *slot, rows);
            if batch.rows() > before {
                self.gallery.lend(&sequence.images, &mut batch.step);
            }
            let passes = &mut sequence.standing.passes;
            *passes = if rows > 0 { 0 } else { *passes + usize::from(is_chunk) };
            if let Some(budget) = budget.as_mut().filter(|_| rows > 0) {
                budget.share();
            }
        }
    }
}

/// The starved, then by priority, then by fewest tokens left. A prompt that another request is
/// waiting for counts as that request, if that is more urgent.
fn urgency(sequence: &Sequence) -> (bool, (Priority, usize), u64) {
    let standing = &sequence.standing;
    let own = (standing.priority, sequence.pending().len());
    let lent =
        standing.follower.map(|(priority, len)| (priority, len.saturating_sub(sequence.lease.computed())));
    (standing.passes < MAX_PASSES, lent.map_or(own, |lent| lent.min(own)), standing.arrival)
}
