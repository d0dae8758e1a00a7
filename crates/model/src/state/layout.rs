//! The shapes of a model's state, from which its size on any back end follows.

use riffle_ops::{AttentionShape, Backend, DeltaShape, KvFormat};

use super::StateSize;
use super::ring::pages_for;

/// The sequence's length, which says where its windows lie in their rings.
pub const LENGTH_BYTES: usize = size_of::<u32>();

#[derive(Clone, Debug, Default)]
pub struct StateLayout {
    pub paged: Vec<AttentionShape>,
    pub rings: Vec<AttentionShape>,
    pub recurrent: Vec<DeltaShape>,
    /// The width of the hidden state that a draft carries, or 0.
    pub carried: usize,
}

impl StateLayout {
    /// Whether a sequence has more to it than its pages.
    pub fn needs_snapshots(&self) -> bool {
        !self.rings.is_empty() || !self.recurrent.is_empty() || self.carried > 0
    }

    pub fn page_bytes(&self, backend: &impl Backend, format: KvFormat) -> usize {
        self.paged.iter().map(|&shape| backend.page_bytes(shape, format)).sum()
    }

    pub fn state_size(&self, backend: &impl Backend, format: KvFormat) -> StateSize {
        let windows =
            self.rings.iter().map(|&shape| pages_for(shape.mask.window) * backend.page_bytes(shape, format));
        StateSize {
            floats: self.float_parts(backend).sum(),
            window_bytes: if self.rings.is_empty() { 0 } else { LENGTH_BYTES + windows.sum::<usize>() },
        }
    }

    /// What an export or import may take on the host. It converts one layer at a time.
    pub fn staging_bytes(&self, backend: &impl Backend) -> usize {
        self.float_parts(backend).max().unwrap_or(0) * size_of::<f32>()
    }

    fn float_parts(&self, backend: &impl Backend) -> impl Iterator<Item = usize> {
        self.recurrent.iter().map(|&shape| backend.state_len(shape)).chain([self.carried])
    }
}
