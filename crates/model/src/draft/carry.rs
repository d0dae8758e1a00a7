//! The target's last state in each slot, which waits there for the token that follows it.

use riffle_ops::{Backend, Result, Step};

use crate::Capacity;
use crate::weights::Loader;

pub struct Carry<B: Backend> {
    slots: usize,
    speculative_rows: usize,
    width: usize,
    /// A row for each slot, then one that stays zero, for a sequence's first token.
    last: B::Buffer,
    /// `[slots · speculative_rows, width]`: the states of each slot's last speculative span.
    tapes: B::Buffer,
    /// One row on its way to or from the host.
    staged: B::Buffer,
    exported: Vec<f32>,
    moves: Vec<(usize, usize)>,
}

impl<B: Backend> Carry<B> {
    pub fn new(loader: &mut Loader<B>) -> Result<Self> {
        let (Capacity { rows, slots, speculative_rows, .. }, width) = (loader.capacity, loader.config.hidden);
        let mut last = loader.backend.buffer(slots + 1, width)?;
        if !loader.is_dry_run {
            loader.backend.write(&vec![0.0; (slots + 1) * width], &mut last);
        }
        Ok(Self {
            slots,
            speculative_rows,
            width,
            last,
            tapes: loader.backend.buffer(slots * speculative_rows, width)?,
            staged: loader.backend.buffer(1, width)?,
            exported: Vec::with_capacity(width),
            moves: Vec::with_capacity(rows),
        })
    }

    pub fn width(&self) -> usize {
        self.width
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

        let taped = step.rows().filter(|(span, _)| span.speculative).map(|(span, row)| {
            assert!(span.rows.len() <= self.speculative_rows, "the span is longer than its tape");
            (row, span.slot * self.speculative_rows + row - span.rows.start)
        });
        backend.copy_rows(
            states,
            refill(&mut self.moves, taped),
            self.slots * self.speculative_rows,
            &mut self.tapes,
        );
    }

    pub fn commit(&mut self, backend: &mut B, slot: usize, rows: usize) {
        if let Some(row) = rows.checked_sub(1) {
            backend.copy_rows(
                &self.tapes,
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

fn refill<T>(list: &mut Vec<T>, items: impl Iterator<Item = T>) -> &[T] {
    list.clear();
    list.extend(items);
    list
}
