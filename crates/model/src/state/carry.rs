//! The target's last hidden state in each slot. A sequential draft pairs it with the token that follows.

use riffle_ops::{Backend, Result, Step};

use crate::Capacity;
use crate::scratch::refill;

pub struct Carry<B: Backend> {
    slots: usize,
    speculative_rows: usize,
    /// A row for each slot, then one that stays zero, for a sequence's first token.
    last: B::Buffer,
    /// `[slots · speculative_rows, width]`: the states of each slot's last speculative span.
    rollback: B::Buffer,
    /// One row on its way to or from the host.
    staged: B::Buffer,
    exported: Vec<f32>,
    moves: Vec<(usize, usize)>,
}

impl<B: Backend> Carry<B> {
    pub fn new(backend: &mut B, capacity: Capacity, width: usize, is_dry_run: bool) -> Result<Self> {
        let Capacity { rows, slots, speculative_rows, .. } = capacity;
        let mut last = backend.buffer(slots + 1, width)?;
        if !is_dry_run {
            backend.write(&vec![0.0; (slots + 1) * width], &mut last);
        }
        Ok(Self {
            slots,
            speculative_rows,
            last,
            rollback: backend.buffer(slots * speculative_rows, width)?,
            staged: backend.buffer(1, width)?,
            exported: Vec::with_capacity(width),
            moves: Vec::with_capacity(rows),
        })
    }

    /// Gives the first row of each span the state that its slot holds.
    pub fn recall(&mut self, backend: &mut B, step: &Step, before: &mut B::Buffer) {
        let firsts = step.spans().iter().map(|span| {
            let held = if span.past == 0 { self.slots } else { span.slot };
            (held, span.rows.start)
        });
        backend.copy_rows(&self.last, refill(&mut self.moves, firsts), step.tokens().len(), before);
    }

    /// The same for spans that all have a token before them, whatever their `past`.
    pub fn recall_held(&mut self, backend: &mut B, step: &Step, before: &mut B::Buffer) {
        let firsts = step.spans().iter().map(|span| (span.slot, span.rows.start));
        backend.copy_rows(&self.last, refill(&mut self.moves, firsts), step.tokens().len(), before);
    }

    /// Gives every row the state of the token before it, and keeps those that a later step may need.
    pub fn shift(&mut self, backend: &mut B, step: &Step, states: &B::Buffer, before: &mut B::Buffer) {
        self.recall(backend, step, before);
        let inner = step.rows().filter(|(span, row)| *row > span.rows.start).map(|(_, row)| (row - 1, row));
        backend.copy_rows(states, refill(&mut self.moves, inner), step.tokens().len(), before);
        self.keep(backend, step, states);
    }

    /// Keeps the states that a later step may need.
    pub fn keep(&mut self, backend: &mut B, step: &Step, states: &B::Buffer) {
        let ends =
            step.spans().iter().filter(|span| !span.speculative).map(|span| (span.rows.end - 1, span.slot));
        backend.copy_rows(states, refill(&mut self.moves, ends), self.slots + 1, &mut self.last);

        let speculative = step.rows().filter(|(span, _)| span.speculative).map(|(span, row)| {
            assert!(span.rows.len() <= self.speculative_rows, "the span is longer than the rollback buffer");
            (row, span.slot * self.speculative_rows + row - span.rows.start)
        });
        backend.copy_rows(
            states,
            refill(&mut self.moves, speculative),
            self.slots * self.speculative_rows,
            &mut self.rollback,
        );
    }

    pub fn commit(&mut self, backend: &mut B, slot: usize, rows: usize) {
        if let Some(row) = rows.checked_sub(1) {
            backend.copy_rows(
                &self.rollback,
                &[(slot * self.speculative_rows + row, slot)],
                self.slots + 1,
                &mut self.last,
            );
        }
    }

    pub fn export(&mut self, backend: &mut B, slot: usize, out: &mut [f32]) -> Result<()> {
        backend.gather(&self.last, &[slot], &mut self.staged);
        backend.read_into(&self.staged, &mut self.exported)?;
        out.copy_from_slice(&self.exported);
        Ok(())
    }

    pub fn import(&mut self, backend: &mut B, values: &[f32], slot: usize) {
        backend.write(values, &mut self.staged);
        backend.copy_rows(&self.staged, &[(0, slot)], self.slots + 1, &mut self.last);
    }
}
