//! What a model remembers of its sequences: the KV cache, paged or in rings, and recurrent state.
//!
//! A layer allocates its state while it loads, and keeps a handle. The memory is gathered here, so that commit, export
//! and import are written once for every architecture and draft, and so that one layer can read another's KV cache.

mod carry;
mod export;
mod format;
mod layout;
mod ring;

use riffle_ops::{AttentionShape, Backend, DeltaShape, DeltaWeights, KvFormat, Result, Step};

use carry::Carry;
pub use format::{StateFormat, StateSize};
pub use layout::StateLayout;
use ring::Ring;

use crate::Capacity;
use crate::scratch::Rope;

/// A handle to one layer's KV cache, with all that another layer needs to read it.
#[derive(Clone, Copy, Debug)]
pub struct KvCache {
    index: usize,
    pub shape: AttentionShape,
    /// What its keys are rotated by.
    pub rope: Rope,
    /// The model's layer on whose device it is.
    pub placement: Option<usize>,
    /// If it is not in the shared pool of pages.
    ring: Option<usize>,
}

/// A handle to one DeltaNet layer's state.
#[derive(Clone, Copy)]
pub struct RecurrentState(usize);

pub struct Recurrent<B: Backend> {
    /// A commit replays the accepted rows, which takes the layer's weights.
    pub weights: DeltaWeights<B>,
    pub states: B::DeltaStates,
    shape: DeltaShape,
}

pub struct States<B: Backend> {
    capacity: Capacity,
    kv_format: KvFormat,
    layout: StateLayout,
    kv: Vec<(KvCache, B::KvPages)>,
    rings: Vec<Ring>,
    /// The tokens in each slot, without speculative rows that wait for a commit.
    lengths: Vec<usize>,
    recurrent: Vec<Recurrent<B>>,
    carry: Option<Carry<B>>,
    /// One layer's floats, on their way to or from an export.
    staging: Vec<f32>,
}

impl KvCache {
    pub fn is_ring(&self) -> bool {
        self.ring.is_some()
    }
}

impl<B: Backend> States<B> {
    pub fn new(capacity: Capacity, kv_format: KvFormat) -> Self {
        Self {
            capacity,
            kv_format,
            layout: StateLayout::default(),
            kv: Vec::new(),
            rings: Vec::new(),
            lengths: vec![0; capacity.slots],
            recurrent: Vec::new(),
            carry: None,
            staging: Vec::new(),
        }
    }

    pub fn layout(&self) -> &StateLayout {
        &self.layout
    }

    /// A KV cache in the pages that sequences share.
    pub fn add_paged_kv(
        &mut self,
        backend: &mut B,
        shape: AttentionShape,
        rope: Rope,
        placement: Option<usize>,
    ) -> Result<KvCache> {
        let cache = KvCache { index: self.kv.len(), shape, rope, placement, ring: None };
        self.kv.push((cache, backend.kv_pages(shape, self.kv_format, self.capacity.pages)?));
        self.layout.paged.push(shape);
        Ok(cache)
    }

    /// A KV cache that keeps only the window of `shape`'s mask, in a ring for each slot.
    pub fn add_ring_kv(
        &mut self,
        backend: &mut B,
        shape: AttentionShape,
        rope: Rope,
        placement: Option<usize>,
    ) -> Result<KvCache> {
        let ring = self.rings.iter().position(|ring| ring.window == shape.mask.window).unwrap_or_else(|| {
            self.rings.push(Ring::new(shape.mask.window, self.capacity));
            self.rings.len() - 1
        });
        let cache = KvCache { index: self.kv.len(), shape, rope, placement, ring: Some(ring) };
        let pages = self.capacity.slots * self.rings[ring].pages_per_slot();
        self.kv.push((cache, backend.fixed_pages(shape, self.kv_format, pages)?));
        self.layout.rings.push(shape);
        Ok(cache)
    }

    pub fn add_recurrent(
        &mut self,
        backend: &mut B,
        shape: DeltaShape,
        weights: DeltaWeights<B>,
    ) -> Result<RecurrentState> {
        let states = backend.delta_states(shape, self.capacity.slots, self.capacity.speculative_rows)?;
        self.recurrent.push(Recurrent { weights, states, shape });
        self.layout.recurrent.push(shape);
        Ok(RecurrentState(self.recurrent.len() - 1))
    }

    /// Adds the [`carry`](Self::carry).
    pub fn add_carry(&mut self, backend: &mut B, width: usize, is_dry_run: bool) -> Result<()> {
        self.carry = Some(Carry::new(backend, self.capacity, width, is_dry_run)?);
        self.layout.carried = width;
        Ok(())
    }

    /// The last KV cache so far that is, or is not, a ring.
    pub fn last_kv(&self, is_ring: bool) -> Option<KvCache> {
        self.kv.iter().map(|entry| entry.0).rfind(|cache| cache.is_ring() == is_ring)
    }

    pub fn pages(&mut self, cache: KvCache) -> &mut B::KvPages {
        &mut self.kv[cache.index].1
    }

    /// Works out where a step's tokens lie in the rings.
    pub fn map_rings(&mut self, step: &Step) {
        self.rings.iter_mut().for_each(|ring| ring.map(step));
    }

    /// A cache's pages, and `step` in terms of those pages. For a ring, the step must have been [mapped](Self::map_rings).
    pub fn locate<'a>(&'a mut self, cache: KvCache, step: &'a Step) -> (&'a Step, &'a mut B::KvPages) {
        (cache.ring.map_or(step, |ring| self.rings[ring].step()), &mut self.kv[cache.index].1)
    }

    pub fn recurrent(&mut self, state: RecurrentState) -> &mut Recurrent<B> {
        &mut self.recurrent[state.0]
    }

    pub fn carry(&mut self) -> &mut Carry<B> {
        self.carry.as_mut().expect("a draft that uses the carry has added it")
    }

    /// Counts a step's rows into their slots. Speculative rows wait for a [`commit`](Self::commit).
    pub fn advance(&mut self, step: &Step) {
        for span in step.spans() {
            self.lengths[span.slot] = if span.speculative { span.past } else { span.index_of(span.rows.end) };
        }
    }

    /// Advances a slot by the first `rows` rows of its last speculative span.
    pub fn commit(&mut self, backend: &mut B, slot: usize, rows: usize) {
        self.lengths[slot] += rows;
        for layer in &mut self.recurrent {
            backend.commit(&layer.weights, &mut layer.states, slot, rows);
        }
        if let Some(carry) = &mut self.carry {
            carry.commit(backend, slot, rows);
        }
    }
}
