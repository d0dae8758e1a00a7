//! Who starts, and who gives way.

use super::{Ending, Running, Scheduler, Sequence};
use crate::cache::{Found, World};
use crate::{Failure, Priority};

/// After giving way this often, a request goes before all others and gives way no more.
const MAX_OVERTAKES: usize = 8;
/// A prompt with at most this many tokens left may take the slot of one with `LONG_PROMPT` or more.
const SHORT_PROMPT: usize = 256;
const LONG_PROMPT: usize = 1024;

/// A request's place among the others.
#[derive(Default)]
pub struct Standing {
    pub priority: Priority,
    pub arrival: u64,
    /// While it waits: the tokens that it would have to compute, as last looked up.
    pub left: usize,
    /// How often a later request has started before it, or taken its place.
    pub overtakes: usize,
    /// Chunks of other prompts since its own last one.
    pub passes: usize,
    /// The priority of a request that waits for its prefix, and the length of that prefix.
    pub follower: Option<(Priority, usize)>,
    /// It shared a step that failed, and has given no token since.
    pub is_suspect: bool,
    pub suspicions: usize,
}

impl Standing {
    fn is_overdue(&self) -> bool {
        self.overtakes >= MAX_OVERTAKES
    }

    /// The overdue sort first.
    fn class(&self) -> Option<Priority> {
        (!self.is_overdue()).then_some(self.priority)
    }

    fn seniority(&self) -> (Option<Priority>, u64) {
        (self.class(), self.arrival)
    }

    fn turn(&self) -> (Option<Priority>, usize, u64) {
        (self.class(), if self.is_overdue() { 0 } else { self.left }, self.arrival)
    }
}

impl Scheduler {
    /// Finds a page for each reply that has filled its last one.
    pub(super) fn grow(&mut self, world: &mut World) {
        self.running.sort_unstable_by_key(|running| running.sequence.standing.seniority());
        let mut index = 0;
        while let Some(running) = self.running.get_mut(index) {
            if self.cache.grow(&mut running.sequence.lease, world) {
                index += 1;
            } else {
                self.suspend(self.running.len() - 1, world);
            }
        }
    }

    /// Starts waiting requests in turn, up to the first that there is no room for.
    pub(super) fn admit(&mut self, world: &mut World) {
        self.running.iter_mut().for_each(|running| running.sequence.standing.follower = None);
        self.waiting.sort_unstable_by_key(|sequence| sequence.standing.turn());
        let mut index = 0;
        while let Some(sequence) = self.waiting.get_mut(index) {
            let found = self.cache.find(&sequence.lease);
            sequence.standing.left = sequence.lease.tokens().len() - found.len;
            if self.is_better_off_waiting(index, found) {
                index += 1;
                continue;
            }
            let shortfall = self.cache.shortfall(&self.waiting[index].lease, found);
            if let Some(slot) = (shortfall == 0).then(|| self.slots.take()).flatten() {
                self.start(index, slot, found, world);
            } else if let Some(victim) = self.victim(&self.waiting[index], shortfall) {
                self.running[victim].sequence.standing.overtakes += 1;
                self.suspend(victim, world);
            } else {
                return;
            }
        }
    }

    /// Whether a running request is about to compute its prefix, or has the disk that it needs.
    fn is_better_off_waiting(&mut self, index: usize, found: Found) -> bool {
        let follower = &self.waiting[index];
        for Running { sequence: leader, .. } in &mut self.running {
            if found.is_on_disk() && leader.lease.is_restoring() {
                return true;
            }
            if !leader.is_decoding()
                && let Some(len) = self.cache.arrange_handover(&mut leader.lease, &follower.lease, found)
            {
                leader.standing.follower.get_or_insert((follower.standing.priority, len));
                return true;
            }
        }
        false
    }

    pub(super) fn start(&mut self, index: usize, slot: u32, found: Found, world: &mut World) {
        let mut sequence = self.waiting.remove(index);
        for other in &mut self.waiting {
            other.standing.overtakes += usize::from(other.standing.arrival < sequence.standing.arrival);
        }
        sequence.start(world.now, self.drafting.uses_ngrams);
        // The model may panic, and a restart tells only the requests that the scheduler holds.
        self.running.push(Running { sequence, slot });
        let sequence = &mut self.running.last_mut().expect("it was just added").sequence;
        match self.cache.open(&mut sequence.lease, slot, found, world) {
            Ok(()) if sequence.lease.is_restoring() => {}
            Ok(()) => sequence.announce(false, &mut self.stats),
            Err(error) => sequence.end(Ending::Broken(Failure::Engine(error.to_string()))),
        }
    }

    /// The running request that should give way to `waiter`, if giving way can be enough.
    fn victim(&self, waiter: &Sequence, shortfall: usize) -> Option<usize> {
        let gives_way = |sequence: &Sequence| {
            // With its pages left alone, a cached prompt loses nothing by a pause.
            let can_pause = shortfall == 0 && sequence.lease.is_cached() && self.cache.can_save();
            let is_far_longer =
                waiter.standing.left <= SHORT_PROMPT && sequence.pending().len() >= LONG_PROMPT;
            let (theirs, ours) = (sequence.standing.priority, waiter.standing.priority);
            let is_lesser = theirs > ours || theirs == ours && can_pause && is_far_longer;
            is_lesser && !sequence.standing.is_overdue() && !sequence.lease.is_restoring()
        };
        let sequences = self.running.iter().map(|running| &running.sequence);
        let victims = sequences.enumerate().filter(|(_, sequence)| gives_way(sequence));
        let pages: usize = victims.clone().map(|(_, sequence)| sequence.lease.pages().len()).sum();
        let junior = victims.max_by_key(|(_, sequence)| sequence.standing.seniority());
        junior.filter(|_| pages >= shortfall).map(|(index, _)| index)
    }

    pub(super) fn suspend(&mut self, index: usize, world: &mut World) {
        self.stats.preemptions += 1;
        let sequence = self.stop_running(index, world);
        self.wait(sequence);
    }
}
