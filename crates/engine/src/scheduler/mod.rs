//! Decides whose rows go into each step. It has no clock and runs no model.
//!
//! `running` followed by `waiting` is always in order of arrival. A request starts once there is a
//! slot for it and pages for its prompt, and takes more pages as its reply grows. When none is left
//! the youngest is suspended: it gives up everything, and later computes its tokens again. The
//! oldest fits alone and so is never suspended, which is why every request ends.

mod batch;
mod pool;
mod sequence;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use riffle_model::Capacity;

use crate::Failure;
pub use batch::Batch;
use pool::Pool;
pub use sequence::Sequence;

pub struct Scheduler {
    running: Vec<Running>,
    waiting: VecDeque<Sequence>,
    pages: Pool,
    slots: Pool,
}

struct Running {
    sequence: Sequence,
    slot: u32,
}

impl Scheduler {
    pub fn new(capacity: Capacity, max_running: usize) -> Self {
        // Every running request can then have a row and its logits in every step.
        let lanes = max_running.min(capacity.slots).min(capacity.outputs).min(capacity.rows);
        assert!(lanes > 0 && capacity.pages > 0, "no request can run in {capacity:?}, {max_running} at once");
        Self {
            running: Vec::with_capacity(lanes),
            waiting: VecDeque::new(),
            pages: Pool::new(capacity.pages),
            slots: Pool::new(lanes),
        }
    }

    pub fn enqueue(&mut self, sequence: Sequence) {
        self.waiting.push_back(sequence);
    }

    pub fn is_idle(&self) -> bool {
        let is_idle = self.running.is_empty() && self.waiting.is_empty();
        debug_assert!(!is_idle || self.pages.is_all_free() && self.slots.is_all_free(), "memory has leaked");
        is_idle
    }

    /// Fills `batch` with the next step, which is empty only if no request is left.
    pub fn plan(&mut self, batch: &mut Batch, now: Duration) {
        self.retire();
        self.grow();
        self.admit(now);
        batch.step.clear();
        // Replies first, so that they keep flowing while a prompt takes the rest of the rows.
        let is_decoding = |running: &&Running| running.sequence.pending().len() == 1;
        let prompts = self.running.iter().filter(|running| !is_decoding(running));
        for Running { sequence, slot } in self.running.iter().filter(is_decoding).chain(prompts) {
            batch.add(sequence, *slot);
        }
    }

    /// Takes the answers to the step last planned.
    pub fn apply(&mut self, batch: &mut Batch, now: Duration) {
        for Running { sequence, slot } in &mut self.running {
            if let Some((rows, answers)) = batch.result(*slot) {
                sequence.advance(rows, answers, now);
            }
        }
        self.retire();
    }

    pub fn fail_running(&mut self, failure: &Failure) {
        self.running.iter_mut().for_each(|running| running.sequence.fail(failure.clone()));
        self.retire();
    }

    pub fn fail_all(&mut self, failure: &Failure) {
        self.fail_running(failure);
        self.waiting.drain(..).for_each(|mut sequence| sequence.fail(failure.clone()));
    }

    /// Forgets the requests that have ended or been cancelled.
    fn retire(&mut self) {
        self.waiting.retain(|sequence| !sequence.is_over());
        while let Some(index) = self.running.iter().position(|running| running.sequence.is_over()) {
            self.stop_running(index);
        }
    }

    /// Finds a page for each reply that has filled its last one.
    fn grow(&mut self) {
        let mut index = 0;
        while let Some(running) = self.running.get_mut(index) {
            if running.sequence.claim_pages(&mut self.pages) {
                index += 1;
            } else {
                let youngest = self.stop_running(self.running.len() - 1);
                self.waiting.push_front(youngest);
            }
        }
    }

    /// Nothing overtakes a request that does not fit yet, or small ones could starve it.
    fn admit(&mut self, now: Duration) {
        while let Some(slot) = self.slots.take() {
            let Some(mut sequence) = self.waiting.pop_front_if(|next| next.claim_pages(&mut self.pages))
            else {
                return self.slots.put_back([slot].into_iter());
            };
            sequence.start(now);
            self.running.push(Running { sequence, slot });
        }
    }

    fn stop_running(&mut self, index: usize) -> Sequence {
        let Running { mut sequence, slot } = self.running.remove(index);
        sequence.release_pages(&mut self.pages);
        self.slots.put_back([slot].into_iter());
        sequence
    }
}
