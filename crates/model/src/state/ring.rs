//! The KV cache of sliding-window layers, which belongs to a slot as recurrent state does.
//!
//! Each slot has a ring of pages with room for a window and a step, so rows that are rolled back have
//! overwritten nothing that is still in the window.

use std::ops::Range;

use riffle_ops::{PAGE_TOKENS, Place, Step};

use crate::Capacity;

/// Where tokens lie in the rings of all the layers that have one size of window.
pub struct Ring {
    pub window: usize,
    /// In one slot.
    pages: usize,
    /// The step under way, with the rings' pages in place of the shared pool's.
    step: Step,
    table: Vec<u32>,
}

/// The pages that this many consecutive tokens may touch. They may start anywhere in a page.
pub fn pages_for(tokens: usize) -> usize {
    tokens.div_ceil(PAGE_TOKENS) + 1
}

impl Ring {
    pub fn new(window: usize, capacity: Capacity) -> Self {
        Self {
            window,
            pages: pages_for(window + capacity.rows),
            step: Step::with_room(capacity.rows, capacity.slots, capacity.pages),
            table: Vec::with_capacity(capacity.pages),
        }
    }

    pub fn pages_per_slot(&self) -> usize {
        self.pages
    }

    pub fn map(&mut self, step: &Step) {
        self.step.clear();
        for span in step.spans() {
            self.table.clear();
            self.table.extend(self.pages_of(span.slot, 0..step.pages(span).len()));
            let place =
                Place { past: span.past, pages: &self.table, slot: span.slot, speculative: span.speculative };
            self.step.push(&step.tokens()[span.rows.clone()], place, 0);
        }
    }

    /// The step that was last [mapped](Self::map).
    pub fn step(&self) -> &Step {
        &self.step
    }

    /// The pages of the window of a slot that holds `length` tokens, the oldest first.
    pub fn window_pages(&self, slot: usize, length: usize) -> impl Iterator<Item = u32> + use<> {
        self.pages_of(slot, length.saturating_sub(self.window) / PAGE_TOKENS..length.div_ceil(PAGE_TOKENS))
    }

    fn pages_of(&self, slot: usize, indices: Range<usize>) -> impl Iterator<Item = u32> + use<> {
        let pages = self.pages;
        indices.map(move |index| (slot * pages + index % pages) as u32)
    }
}
