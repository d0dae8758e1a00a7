//! Decides whose rows go into each step. It is lent its clock and its model.
//!
//! A request waits until `admission` finds it a slot, and pages for its prompt. Each `batch` has a row
//! for every reply, more for its guesses from `drafting`, and as many rows of prompts as `pace` allows.
//! A prompt that has come to an image spends its turns on the tower, until the `gallery` has the image.
//! A reply takes more pages as it grows; when none is left the most junior request is suspended, and
//! later resumes from what the cache has kept. The most senior fits alone and is never suspended for
//! that, which is why every request ends. `failures` finds out which request broke a step.

mod admission;
mod batch;
mod drafting;
mod failures;
mod gallery;
mod pace;
mod rows;
mod sequence;
#[cfg(test)]
mod tests;

use std::time::Duration;

use riffle_model::Model;

use crate::cache::{Cache, Effort, Restored, World};
use crate::pool::Pool;
use crate::residence::contain;
use crate::{Failure, Settings, Stats};
pub use batch::Batch;
use drafting::Drafting;
use gallery::EncoderCache;
pub use gallery::encoder_cache_bytes;
use pace::Pace;
pub use sequence::Sequence;
use sequence::{Books, Ending};

/// What the disk may add to the gap between two steps, when replies are flowing and when none is.
const SPILL_BESIDE_REPLIES: Effort = Effort { bytes: 128 << 20, patience: Duration::from_millis(100) };
const SPILL_ALONE: Effort = Effort { bytes: 2 << 30, patience: Duration::from_secs(2) };
const RESTORE_BYTES_BESIDE_REPLIES: usize = 32 << 20;
const RESTORE_BYTES_ALONE: usize = 256 << 20;

/// For timing the draft and commits.
pub type Clock<'a> = &'a dyn Fn() -> Duration;

pub struct Scheduler {
    pub cache: Cache,
    running: Vec<Running>,
    waiting: Vec<Sequence>,
    /// Those whose last event is still to be sent.
    ended: Vec<Sequence>,
    slots: Pool,
    pace: Pace,
    drafting: Drafting,
    gallery: EncoderCache,
    /// Whether anything has happened that could let a waiting request in.
    should_admit: bool,
    arrivals: u64,
    stats: Stats,
}

struct Running {
    sequence: Sequence,
    slot: u32,
}

impl Scheduler {
    pub fn new(model: &dyn Model, settings: &Settings) -> Self {
        let capacity = model.capacity();
        // Every running request can then have a row and its logits in every step.
        let lanes = settings.max_running.min(capacity.slots).min(capacity.outputs).min(capacity.rows);
        assert!(lanes > 0 && capacity.pages > 0, "no request can run in {capacity:?}, {lanes} at once");
        Self {
            cache: Cache::new(model, settings),
            running: Vec::with_capacity(lanes),
            waiting: Vec::new(),
            ended: Vec::new(),
            slots: Pool::new(lanes),
            pace: Pace::new(settings.decode_share),
            drafting: Drafting::new(model, settings.speculation),
            gallery: EncoderCache::new(model),
            should_admit: false,
            arrivals: 0,
            stats: Stats::default(),
        }
    }

    pub fn enqueue(&mut self, mut sequence: Sequence) {
        self.arrivals += 1;
        sequence.standing.arrival = self.arrivals;
        self.wait(sequence);
    }

    pub fn is_idle(&self) -> bool {
        let is_idle = self.running.is_empty() && self.waiting.is_empty();
        debug_assert!(!is_idle || self.slots.is_all_free(), "a slot has leaked");
        is_idle
    }

    /// Fills `batch` with the next step. It is empty if no request is left, or while one is restored
    /// or waits for the tower.
    pub fn plan(&mut self, batch: &mut Batch, world: &mut World, clock: Clock) {
        let has_replies = self.running.iter().any(|running| running.sequence.is_decoding());
        self.cache.allow_spills(if has_replies { SPILL_BESIDE_REPLIES } else { SPILL_ALONE });
        self.retire(world);
        self.grow(world);
        if std::mem::take(&mut self.should_admit) {
            if !self.isolate_suspect(world) {
                self.admit(world);
            }
            self.retire(world);
        }
        self.restore(if has_replies { RESTORE_BYTES_BESIDE_REPLIES } else { RESTORE_BYTES_ALONE }, world);
        batch.clear();
        self.guess(batch, world, clock);
        self.fill(batch);
        self.encode(batch, world.model, clock);
    }

    /// Takes the answers to the step last planned.
    pub fn apply(&mut self, batch: &mut Batch, took: Duration, world: &mut World, clock: Clock) {
        let controller = &mut self.drafting.controller;
        if batch.reply_rows == batch.rows() {
            controller.record_step(batch.rows(), took);
        }
        let mut books = Books { now: world.now, stats: &mut self.stats, controller };
        let mut overhead = batch.drafting_took;
        for Running { sequence, slot } in &mut self.running {
            let Some((rows, answers)) = batch.result(*slot) else { continue };
            let (was_decoding, was_speculative) = (sequence.is_decoding(), sequence.guesses.len() > 0);
            let tokens_before = sequence.lease.tokens().len();
            let kept = match contain(|| Ok(sequence.advance(rows, answers, &mut books))) {
                Ok(kept) => kept,
                Err(cause) => {
                    sequence.ending = Some(Ending::Broken(Failure::Engine(cause)));
                    continue;
                }
            };
            if sequence.lease.tokens().len() > tokens_before {
                self.should_admit |= std::mem::take(&mut sequence.standing.is_suspect);
            }
            self.cache.give_back(&mut sequence.lease);
            if was_speculative {
                let took = commit(sequence, *slot, kept, world, clock);
                books.controller.record_commit(took);
                overhead += took;
            }
            if !was_decoding && sequence.ending.is_none() {
                self.cache.save_if_due(&mut sequence.lease, *slot, world);
                self.should_admit = true;
            }
        }
        let reply_share = batch.reply_rows as f64 / batch.rows() as f64;
        self.stats.decode_seconds += took.as_secs_f64() * reply_share + overhead.as_secs_f64();
        self.stats.draft_seconds += batch.drafting_took.as_secs_f64();
        self.stats.prefill_seconds += took.as_secs_f64() * (1.0 - reply_share);
        self.stats.computed_tokens += (batch.rows() - batch.reply_rows) as u64;
        self.pace.record(batch, took + overhead);
        self.retire(world);
    }

    /// All but what only the engine knows: requests submitted, refused and waiting, the model and the disk.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats { running: self.running.len(), ..self.stats.clone() };
        self.cache.report(&mut stats);
        stats
    }

    /// Sends the last events. They come after `stats` is published, so that a client that has its
    /// answer finds its request counted and its place in the queue free.
    pub fn say_goodbyes(&mut self) {
        self.ended.drain(..).for_each(Sequence::say_goodbye);
    }

    /// Takes out the requests that have ended, been cancelled or run out of time.
    fn retire(&mut self, world: &mut World) {
        let (now, before) = (world.now, self.ended.len());
        self.ended.extend(self.waiting.extract_if(.., |sequence| sequence.check_over(now)));
        while let Some(index) = self.running.iter_mut().position(|running| running.sequence.check_over(now)) {
            let sequence = self.stop_running(index, world);
            self.ended.push(sequence);
        }
        if self.running.is_empty() && self.waiting.is_empty() {
            self.gallery.abandon_work();
        }
        for sequence in &self.ended[before..] {
            self.should_admit = true;
            match sequence.ending {
                Some(Ending::Finished(_) | Ending::Satisfied) => self.stats.completed += 1,
                Some(Ending::Cancelled) => self.stats.cancelled += 1,
                _ => self.stats.failed += 1,
            }
        }
    }

    fn restore(&mut self, bytes: usize, world: &mut World) {
        let is_restoring = |running: &Running| running.sequence.lease.is_restoring();
        let Some(index) = self.running.iter().position(is_restoring) else { return };
        let Running { sequence, slot } = &mut self.running[index];
        match self.cache.restore(&mut sequence.lease, *slot, bytes, world) {
            Restored::Partly => {}
            Restored::Wholly => {
                sequence.announce(true, &mut self.stats);
                self.should_admit = true;
            }
            Restored::Lost => {
                let sequence = self.stop_running(index, world);
                self.wait(sequence);
            }
        }
    }

    fn wait(&mut self, mut sequence: Sequence) {
        sequence.standing.left = sequence.lease.tokens().len() - self.cache.find(&sequence.lease).len;
        self.waiting.push(sequence);
        self.should_admit = true;
    }

    fn stop_running(&mut self, index: usize, world: &mut World) -> Sequence {
        let is_sound = !matches!(self.running[index].sequence.ending, Some(Ending::Broken(_)));
        self.release(index, is_sound, world)
    }

    fn release(&mut self, index: usize, is_sound: bool, world: &mut World) -> Sequence {
        let Running { sequence, slot } = &mut self.running[index];
        self.cache.close(&mut sequence.lease, *slot, is_sound, world);
        self.slots.put_back(*slot);
        self.running.remove(index).sequence
    }
}

/// Brings a slot's recurrent state up to the rows that stand, and returns the time that it took.
fn commit(sequence: &mut Sequence, slot: u32, rows: usize, world: &mut World, clock: Clock) -> Duration {
    let began = clock();
    let outcome = contain(|| {
        world.model.commit(slot as usize, rows);
        Ok(())
    });
    if let Err(cause) = outcome {
        // This overrides any other ending, which would have the state cached.
        sequence.ending = Some(Ending::Broken(Failure::Engine(cause)));
    }
    clock() - began
}
