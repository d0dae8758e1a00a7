//! One forward pass: a ragged batch of rows from several sequences.

use std::ops::Range;
use std::sync::Arc;

/// Tokens in a page of the KV cache.
pub const PAGE_TOKENS: usize = 32;

/// Where a sequence's state lives, and how far it has come.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// Tokens already in the state. At 0, whatever the slot held is forgotten.
    pub past: usize,
    /// Its pages in order, with room for the new rows.
    pub pages: &'a [u32],
    /// Its slot of recurrent state.
    pub slot: usize,
    /// Leave the recurrent state alone and put the rows in the slot's rollback buffer, to be committed later.
    pub speculative: bool,
}

/// The consecutive rows of one sequence.
#[derive(Clone, Debug)]
pub struct Span {
    pub rows: Range<usize>,
    pub past: usize,
    pub slot: usize,
    pub speculative: bool,
    pages: Range<usize>,
}

impl Span {
    /// The index in its sequence of a row of the step.
    pub fn index_of(&self, row: usize) -> usize {
        self.past + row - self.rows.start
    }
}

/// Rows that bring their own embeddings, as an image's do.
#[derive(Clone, Debug)]
pub struct Embedded {
    pub rows: Range<usize>,
    /// `[tokens, hidden]`
    pub embeddings: Arc<Vec<f32>>,
    /// Which of them the first row has.
    pub first: usize,
}

/// Cleared and refilled, so that it stops allocating once it has grown.
#[derive(Clone, Debug, Default)]
pub struct Step {
    tokens: Vec<u32>,
    positions: Vec<[u32; 3]>,
    spans: Vec<Span>,
    pages: Vec<u32>,
    outputs: Vec<usize>,
    embedded: Vec<Embedded>,
}

impl Step {
    /// One that never allocates for this many rows, in this many spans of up to `pages` pages each.
    pub fn with_room(rows: usize, spans: usize, pages: usize) -> Self {
        Self {
            tokens: Vec::with_capacity(rows),
            positions: Vec::with_capacity(rows),
            spans: Vec::with_capacity(spans),
            pages: Vec::with_capacity(spans * pages),
            outputs: Vec::with_capacity(rows),
            embedded: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.tokens.clear();
        self.positions.clear();
        self.spans.clear();
        self.pages.clear();
        self.outputs.clear();
        self.embedded.clear();
    }

    /// Adds text rows to a sequence, and asks for the logits of the last `outputs` of them.
    ///
    /// # Panics
    /// If there are no rows, the pages are too few, or the step already has this slot.
    pub fn push(&mut self, tokens: &[u32], place: Place<'_>, outputs: usize) {
        let Place { past, pages, slot, speculative } = place;
        assert!(!tokens.is_empty() && outputs <= tokens.len());
        assert!(self.spans.iter().all(|span| span.slot != slot), "slot {slot} is in the step twice");
        let rows = self.tokens.len()..self.tokens.len() + tokens.len();
        let first_page = self.pages.len();
        self.pages.extend(&pages[..(past + tokens.len()).div_ceil(PAGE_TOKENS)]);
        self.tokens.extend(tokens);
        self.positions.extend((past..past + tokens.len()).map(|index| [index as u32; 3]));
        self.outputs.extend(rows.end - outputs..rows.end);
        self.spans.push(Span { rows, past, slot, speculative, pages: first_page..self.pages.len() });
    }

    /// # Panics
    /// If the step does not have those rows.
    pub fn embed(&mut self, embedded: Embedded) {
        assert!(embedded.rows.end <= self.tokens.len());
        self.embedded.push(embedded);
    }

    pub fn embedded(&self) -> &[Embedded] {
        &self.embedded
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Each row's time, row and column. For text all three are its index in the sequence.
    pub fn positions(&self) -> &[[u32; 3]] {
        &self.positions
    }

    pub fn positions_mut(&mut self) -> &mut [[u32; 3]] {
        &mut self.positions
    }

    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// Every row, with its span.
    pub fn rows(&self) -> impl Iterator<Item = (&Span, usize)> {
        self.spans.iter().flat_map(|span| span.rows.clone().map(move |row| (span, row)))
    }

    pub fn pages(&self, span: &Span) -> &[u32] {
        &self.pages[span.pages.clone()]
    }

    /// The rows whose logits are wanted, in order.
    pub fn outputs(&self) -> &[usize] {
        &self.outputs
    }
}
