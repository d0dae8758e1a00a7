//! The scheduler: continuous batching with chunked prefill. Requests join and leave the batch between any two
//! steps. The worker lends it the clock and the model.
//!
//! A request waits until `admission` finds it a state slot, and KV pages for its prompt. Each `batch` has a
//! row for every decoding sequence, more for draft tokens from `drafting`, and as many rows of prompts as
//! `chunked_prefill` allows. A prompt that has come to an image gives its share of the time to the vision
//! tower, until the image is in the `encoder_cache`.
//!
//! A sequence takes more pages as it grows. When the KV cache has none left, the scheduler preempts the
//! youngest request of the lowest priority, which later resumes from what the prefix cache has kept. The
//! oldest request fits alone and is never preempted for pages, which is why every request ends. `failures`
//! finds out which request broke a step.

mod admission;
mod batch;
mod chunked_prefill;
mod drafting;
mod encoder_cache;
mod failures;
mod queue_priority;
mod rows;
mod sequence;
#[cfg(test)]
mod tests;

use std::time::Duration;

use riffle_model::Model;

use crate::cache::{KvCache, Restored, WriteBudget};
use crate::free_list::FreeList;
use crate::panics::catch_panic;
use crate::step_context::{Clock, StepContext};
use crate::{Failure, Settings, Stats};
pub use batch::Batch;
use chunked_prefill::ChunkSizer;
use drafting::Drafting;
use encoder_cache::EncoderCache;
pub use encoder_cache::encoder_cache_bytes;
pub use sequence::Sequence;
use sequence::{Ending, OutputContext};

/// What the disk may add to the gap between two steps, when replies are flowing and when none is.
const SPILL_BESIDE_REPLIES: WriteBudget =
    WriteBudget { bytes: 128 << 20, max_wait: Duration::from_millis(100) };
const SPILL_ALONE: WriteBudget = WriteBudget { bytes: 2 << 30, max_wait: Duration::from_secs(2) };
const RESTORE_BYTES_BESIDE_REPLIES: usize = 32 << 20;
const RESTORE_BYTES_ALONE: usize = 256 << 20;

pub struct Scheduler {
    pub cache: KvCache,
    running: Vec<RunningSequence>,
    waiting: Vec<Sequence>,
    /// Sequences whose last event is still to be sent.
    ended: Vec<Sequence>,
    slots: FreeList,
    chunk_sizer: ChunkSizer,
    drafting: Drafting,
    encoder_cache: EncoderCache,
    /// Whether anything has happened that could let a waiting request in.
    should_admit: bool,
    arrivals: u64,
    stats: Stats,
}

struct RunningSequence {
    sequence: Sequence,
    slot: u32,
}

impl Scheduler {
    pub fn new(model: &dyn Model, settings: &Settings) -> Self {
        let capacity = model.capacity();
        // Every running request can then have a row and its logits in every step.
        let max_sequences = settings.max_running.min(capacity.slots).min(capacity.outputs).min(capacity.rows);
        assert!(
            max_sequences > 0 && capacity.pages > 0,
            "no request can run in {capacity:?}, {max_sequences} at once"
        );
        Self {
            cache: KvCache::new(model, settings),
            running: Vec::with_capacity(max_sequences),
            waiting: Vec::new(),
            ended: Vec::new(),
            slots: FreeList::new(max_sequences),
            chunk_sizer: ChunkSizer::new(settings.decode_share),
            drafting: Drafting::new(model, settings.speculation),
            encoder_cache: EncoderCache::new(model),
            should_admit: false,
            arrivals: 0,
            stats: Stats::default(),
        }
    }

    pub fn enqueue(&mut self, mut sequence: Sequence) {
        self.arrivals += 1;
        sequence.queue.arrival = self.arrivals;
        self.wait(sequence);
    }

    pub fn is_idle(&self) -> bool {
        let is_idle = self.running.is_empty() && self.waiting.is_empty();
        debug_assert!(!is_idle || self.slots.is_all_free(), "a slot has leaked");
        is_idle
    }

    /// Fills `batch` with the next step. It is empty if no request is left, or while one is restored
    /// or waits for the tower.
    pub fn plan(&mut self, batch: &mut Batch, ctx: &mut StepContext, clock: Clock) {
        let has_replies = self.running.iter().any(|running| running.sequence.is_decoding());
        self.cache.allow_spills(if has_replies { SPILL_BESIDE_REPLIES } else { SPILL_ALONE });
        self.retire(ctx);
        self.grow(ctx);
        if std::mem::take(&mut self.should_admit) {
            if !self.isolate_suspect(ctx) {
                self.admit(ctx);
            }
            self.retire(ctx);
        }
        self.restore(if has_replies { RESTORE_BYTES_BESIDE_REPLIES } else { RESTORE_BYTES_ALONE }, ctx);
        batch.clear();
        self.speculate(batch, ctx, clock);
        self.fill(batch);
        self.encode(batch, ctx.model, clock);
    }

    /// Samples from the logits of the step last planned, and saves the cache entries that are due.
    pub fn apply(&mut self, batch: &mut Batch, took: Duration, ctx: &mut StepContext, clock: Clock) {
        let controller = &mut self.drafting.controller;
        if batch.reply_rows == batch.rows() {
            controller.record_step(batch.rows(), took);
        }
        let mut output_ctx = OutputContext { now: ctx.now, stats: &mut self.stats, controller };
        let mut overhead = batch.drafting_took;
        for RunningSequence { sequence, slot } in &mut self.running {
            let Some((rows, answers)) = batch.result(*slot) else { continue };
            let (was_decoding, was_speculative) = (sequence.is_decoding(), sequence.draft_tokens.len() > 0);
            let tokens_before = sequence.block_table.tokens().len();
            let kept = match catch_panic(|| Ok(sequence.advance(rows, answers, &mut output_ctx))) {
                Ok(kept) => kept,
                Err(cause) => {
                    sequence.ending = Some(Ending::Broken(Failure::Engine(cause)));
                    continue;
                }
            };
            if sequence.block_table.tokens().len() > tokens_before {
                self.should_admit |= std::mem::take(&mut sequence.queue.is_suspect);
            }
            self.cache.free_lookahead(&mut sequence.block_table);
            if was_speculative {
                let took = commit(sequence, *slot, kept, ctx, clock);
                output_ctx.controller.record_commit(took);
                overhead += took;
            }
            if !was_decoding && sequence.ending.is_none() {
                self.cache.save_if_due(&mut sequence.block_table, *slot, ctx);
                self.should_admit = true;
            }
        }
        let reply_share = batch.reply_rows as f64 / batch.rows() as f64;
        self.stats.decode_seconds += took.as_secs_f64() * reply_share + overhead.as_secs_f64();
        self.stats.draft_seconds += batch.drafting_took.as_secs_f64();
        self.stats.prefill_seconds += took.as_secs_f64() * (1.0 - reply_share);
        self.stats.computed_tokens += (batch.rows() - batch.reply_rows) as u64;
        self.chunk_sizer.record(batch, took + overhead);
        self.retire(ctx);
    }

    /// Every statistic except those that only the engine knows: requests submitted, refused and waiting, the
    /// model and the disk.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats { running: self.running.len(), ..self.stats.clone() };
        self.cache.report(&mut stats);
        stats
    }

    /// Sends the last event of each ended request. Call it after publishing `stats`, so that a client that
    /// has its answer finds its request counted and its place in the queue free.
    pub fn emit_finished(&mut self) {
        self.ended.drain(..).for_each(Sequence::emit_last_event);
    }

    /// Takes out the requests that have ended, been cancelled or run out of time.
    fn retire(&mut self, ctx: &mut StepContext) {
        let (now, before) = (ctx.now, self.ended.len());
        self.ended.extend(self.waiting.extract_if(.., |sequence| sequence.check_ended(now)));
        while let Some(index) = self.running.iter_mut().position(|running| running.sequence.check_ended(now))
        {
            let sequence = self.stop_running(index, ctx);
            self.ended.push(sequence);
        }
        if self.running.is_empty() && self.waiting.is_empty() {
            self.encoder_cache.abandon_work();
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

    fn restore(&mut self, bytes: usize, ctx: &mut StepContext) {
        let is_restoring = |running: &RunningSequence| running.sequence.block_table.is_restoring();
        let Some(index) = self.running.iter().position(is_restoring) else { return };
        let RunningSequence { sequence, slot } = &mut self.running[index];
        match self.cache.restore(&mut sequence.block_table, *slot, bytes, ctx) {
            Restored::Partly => {}
            Restored::Wholly => {
                sequence.report_start(true, &mut self.stats);
                self.should_admit = true;
            }
            Restored::Lost => {
                let sequence = self.stop_running(index, ctx);
                self.wait(sequence);
            }
        }
    }

    fn wait(&mut self, mut sequence: Sequence) {
        sequence.queue.left =
            sequence.block_table.tokens().len() - self.cache.find(&mut sequence.block_table).len;
        self.waiting.push(sequence);
        self.should_admit = true;
    }

    fn stop_running(&mut self, index: usize, ctx: &mut StepContext) -> Sequence {
        let is_sound = !matches!(self.running[index].sequence.ending, Some(Ending::Broken(_)));
        self.release(index, is_sound, ctx)
    }

    fn release(&mut self, index: usize, is_sound: bool, ctx: &mut StepContext) -> Sequence {
        let RunningSequence { sequence, slot } = &mut self.running[index];
        self.cache.free(&mut sequence.block_table, *slot, is_sound, ctx);
        self.slots.put_back(*slot);
        self.running.remove(index).sequence
    }
}

/// Commits a slot's recurrent state up to the accepted `rows`, and returns the time that took.
fn commit(sequence: &mut Sequence, slot: u32, rows: usize, ctx: &mut StepContext, clock: Clock) -> Duration {
    let began = clock();
    let outcome = catch_panic(|| {
        ctx.model.commit(slot as usize, rows);
        Ok(())
    });
    if let Err(cause) = outcome {
        // This overrides any other ending, which would have the state cached.
        sequence.ending = Some(Ending::Broken(Failure::Engine(cause)));
    }
    clock() - began
}
