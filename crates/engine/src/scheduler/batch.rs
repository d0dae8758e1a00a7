//! A step with its questions and answers, reused from one step to the next.

use riffle_model::{Capacity, Model};
use riffle_ops::{Candidates, PAGE_TOKENS, Place, Query, Step};

use super::{Ending, Sequence};

/// A search for the best k holds up to 2k candidates and a few more, how many depending on the logits.
const SEARCH_SLACK: usize = 128;

pub struct Batch {
    pub(super) step: Step,
    /// Its first rows and spans, one for each reply. The rest are prompts.
    pub(super) reply_rows: usize,
    max_rows: usize,
    queries: Vec<Query>,
    answers: Vec<Candidates>,
}

impl Batch {
    pub fn new(Capacity { rows, outputs, pages, .. }: Capacity) -> Self {
        // Grows the step's page table, so that a lengthening reply does not have to.
        let mut step = Step::default();
        let place =
            Place { past: pages * PAGE_TOKENS - 1, pages: &vec![0; pages], slot: 0, tentative: false };
        step.push(&[0], place, 0);
        step.clear();
        let (queries, answers) = (vec![Query::default(); outputs], vec![Candidates::default(); outputs]);
        Self { step, reply_rows: 0, max_rows: rows, queries, answers }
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
        self.reply_rows = 0;
    }

    pub(super) fn rows(&self) -> usize {
        self.step.tokens().len()
    }

    pub(super) fn free_rows(&self) -> usize {
        self.max_rows - self.rows()
    }

    /// The rows and the depth of the longest span of a prompt.
    pub(super) fn largest_chunk(&self) -> Option<(usize, usize)> {
        self.step.spans()[self.reply_rows..].iter().map(|span| (span.rows.len(), span.past)).max()
    }

    /// Adds the first `rows` of a sequence's pending tokens, which may be none. If its constraint
    /// fails, it ends instead.
    pub(super) fn add(&mut self, sequence: &mut Sequence, slot: u32, rows: usize) {
        if rows == 0 {
            return;
        }
        let samples = rows == sequence.pending().len() && sequence.has_room();
        if samples {
            let output = self.step.outputs().len();
            let (query, candidates) = (&mut self.queries[output], &mut self.answers[output].best);
            if let Err(failure) = sequence.ask(query) {
                return sequence.end(Ending::Interrupted(failure));
            }
            candidates.clear();
            candidates.reserve(2 * query.keep + SEARCH_SLACK + query.adjustments.capacity());
        }
        self.step.push(&sequence.pending()[..rows], sequence.place(slot), usize::from(samples));
    }

    /// How many rows a slot had in the step, if any, and the answers to those that asked for logits.
    pub(super) fn result(&mut self, slot: u32) -> Option<(usize, &mut [Candidates])> {
        let rows = &self.step.spans().iter().find(|span| span.slot == slot as usize)?.rows;
        let outputs_before = |row| self.step.outputs().partition_point(|&output| output < row);
        Some((rows.len(), &mut self.answers[outputs_before(rows.start)..outputs_before(rows.end)]))
    }
}
