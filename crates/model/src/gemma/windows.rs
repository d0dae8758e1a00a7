//! The keys and values of sliding layers belong to a slot, like recurrent state.
//!
//! Each slot has a ring of pages with room for a window and a step, so rows that are rolled back have
//! overwritten nothing that is still in sight. An export is the sequence's length, and then the pages of its
//! window, each over all the layers.

use std::ops::Range;

use riffle_ops::{Backend, KvFormat, PAGE_TOKENS, Place, Step};

use crate::Capacity;
use crate::config::{Config, Gemma};

pub struct Windows {
    window: usize,
    ring_pages: usize,
    /// The tokens in each slot.
    lengths: Vec<usize>,
    step: Step,
    table: Vec<u32>,
}

/// A window may start anywhere in a page.
fn pages_for(tokens: usize) -> usize {
    tokens.div_ceil(PAGE_TOKENS) + 1
}

/// In floats, though they hold bytes.
pub fn exported_len(backend: &impl Backend, gemma: &Gemma, format: KvFormat) -> usize {
    let layers = gemma.owners().iter().filter(|layer| layer.is_sliding).count();
    let bytes = layers * pages_for(gemma.sliding.mask.window) * backend.page_bytes(gemma.sliding, format);
    1 + bytes.div_ceil(size_of::<f32>())
}

impl Windows {
    pub fn new(config: &Config, capacity: Capacity) -> Self {
        let window = config.gemma().sliding.mask.window;
        Self {
            window,
            ring_pages: pages_for(window + capacity.rows),
            lengths: vec![0; capacity.slots],
            step: Step::with_room(capacity.rows, capacity.slots, capacity.pages),
            table: Vec::with_capacity(capacity.pages),
        }
    }

    /// In one layer.
    pub fn pages(&self) -> usize {
        self.lengths.len() * self.ring_pages
    }

    pub fn length(&mut self, slot: usize) -> &mut usize {
        &mut self.lengths[slot]
    }

    /// Makes [`step`](Self::step) this one, in the rings.
    pub fn enter(&mut self, step: &Step) {
        self.step.clear();
        for span in step.spans() {
            self.table.clear();
            self.table.extend(ring(span.slot, self.ring_pages, 0..step.pages(span).len()));
            let place =
                Place { past: span.past, pages: &self.table, slot: span.slot, speculative: span.speculative };
            self.step.push(&step.tokens()[span.rows.clone()], place, 0);
        }
    }

    pub fn step(&self) -> &Step {
        &self.step
    }

    /// The pages of a slot's window, the oldest first.
    pub fn in_sight(&self, slot: usize) -> impl Iterator<Item = u32> + use<> {
        let length = self.lengths[slot];
        ring(
            slot,
            self.ring_pages,
            length.saturating_sub(self.window) / PAGE_TOKENS..length.div_ceil(PAGE_TOKENS),
        )
    }
}

fn ring(slot: usize, pages: usize, indices: Range<usize>) -> impl Iterator<Item = u32> {
    indices.map(move |index| (slot * pages + index % pages) as u32)
}
