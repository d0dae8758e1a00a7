//! A step with its questions and answers, reused from one step to the next.

use std::time::Duration;

use riffle_model::{Capacity, Model};
use riffle_ops::{Candidates, LogitsRequest, PAGE_TOKENS, Place, Step};

use super::{Ending, Sequence};
use crate::speculation::MAX_GUESSES;

/// A search for the best k holds up to 2k candidates and a few more, how many depending on the logits.
const SEARCH_SLACK: usize = 128;

pub struct Batch {
    pub(super) step: Step,
    /// Its first spans, and their rows. The rest are prompts.
    pub(super) replies: usize,
    pub(super) reply_rows: usize,
    pub(super) drafting_took: Duration,
    /// The slot whose image is to be worked on before the step, and for how many seconds.
    pub(super) tower_turn: Option<(u32, f64)>,
    max_rows: usize,
    block_rows: usize,
    queries: Vec<LogitsRequest>,
    answers: Vec<Candidates>,
}

impl Batch {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            step: grown_step(capacity),
            replies: 0,
            reply_rows: 0,
            drafting_took: Duration::ZERO,
            tower_turn: None,
            max_rows: capacity.rows,
            block_rows: capacity.speculative_rows.max(1),
            queries: vec![LogitsRequest::default(); capacity.outputs],
            answers: vec![Candidates::default(); capacity.outputs],
        }
    }

    pub fn is_empty(&self) -> bool {
        self.step.tokens().is_empty()
    }

    pub fn run(&mut self, model: &mut dyn Model) -> riffle_ops::Result<()> {
        let outputs = self.step.outputs().len();
        model.forward(&self.step, &self.queries[..outputs], &mut self.answers[..outputs])
    }

    pub(super) fn clear(&mut self) {
        self.step.clear();
        (self.replies, self.reply_rows) = (0, 0);
        (self.drafting_took, self.tower_turn) = (Duration::ZERO, None);
    }

    /// For other uses, until the first sequence is added.
    pub(super) fn idle_query(&mut self) -> &mut LogitsRequest {
        &mut self.queries[0]
    }

    pub(super) fn rows(&self) -> usize {
        self.step.tokens().len()
    }

    pub(super) fn free_rows(&self) -> usize {
        self.max_rows - self.rows()
    }

    /// The rows and the depth of the longest span of a prompt.
    pub(super) fn largest_chunk(&self) -> Option<(usize, usize)> {
        self.step.spans()[self.replies..].iter().map(|span| (span.rows.len(), span.past)).max()
    }

    /// Adds the first `rows` of a sequence's pending tokens, which may be none, and its guesses. If its
    /// constraint fails, it ends instead.
    pub(super) fn add(&mut self, sequence: &mut Sequence, slot: u32, rows: usize) {
        if rows == 0 || sequence.ending.is_some() {
            return;
        }
        if rows < sequence.pending().len() || !sequence.has_room() {
            return sequence.push(&mut self.step, &sequence.pending()[..rows], slot, false, 0);
        }
        let first = self.step.outputs().len();
        match sequence.ask(&mut self.queries[first]) {
            Ok(()) => sequence.ask_ahead(&mut self.queries[first..]),
            Err(failure) => sequence.end(Ending::Interrupted(failure)),
        }
        if sequence.ending.is_some() {
            return;
        }
        let outputs = 1 + sequence.guesses.len();
        self.reserve(first);
        if outputs == 1 {
            return sequence.push(&mut self.step, sequence.pending(), slot, false, 1);
        }
        let mut block = [sequence.pending()[0]; 1 + MAX_GUESSES];
        block[1..outputs].copy_from_slice(sequence.guesses.tokens());
        sequence.push(&mut self.step, &block[..outputs], slot, true, outputs);
    }

    /// Gives the outputs that a reply's block may come to use the room that its first one needs. Memory
    /// that no guess ever uses is not touched.
    fn reserve(&mut self, first: usize) {
        let LogitsRequest { keep, ref adjustments, .. } = self.queries[first];
        let adjustments = adjustments.capacity();
        for (query, answer) in
            self.queries.iter_mut().zip(&mut self.answers).skip(first).take(self.block_rows)
        {
            query.adjustments.reserve_exact(adjustments.saturating_sub(query.adjustments.len()));
            answer.best.clear();
            answer.best.reserve(2 * keep + SEARCH_SLACK + adjustments);
        }
    }

    /// How many rows a slot had in the step, if any, and the answers to those that asked for logits.
    pub(super) fn result(&mut self, slot: u32) -> Option<(usize, &mut [Candidates])> {
        let rows = &self.step.spans().iter().find(|span| span.slot == slot as usize)?.rows;
        let outputs_before = |row| self.step.outputs().partition_point(|&output| output < row);
        Some((rows.len(), &mut self.answers[outputs_before(rows.start)..outputs_before(rows.end)]))
    }
}

/// An empty step that has already grown, so that longer replies and more guesses do not make it.
pub(super) fn grown_step(Capacity { rows, pages, .. }: Capacity) -> Step {
    let (mut step, pages) = (Step::default(), vec![0; pages.max(rows.div_ceil(PAGE_TOKENS))]);
    let place = Place { past: pages.len() * PAGE_TOKENS - rows, pages: &pages, slot: 0, speculative: false };
    step.push(&vec![0; rows], place, rows);
    step.clear();
    step
}
