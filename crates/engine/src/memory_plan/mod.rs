//! Divides a limit on memory between a model's weights, its working memory, the KV cache and snapshots. This
//! is arithmetic alone: the caller measures the [`MemoryCosts`].

mod measured;
mod search;
#[cfg(test)]
mod tests;

use riffle_model::{Capacity, Repackable};

/// In a full batch, each sequence has logits for this many rows, the usual length of a draft.
const BLOCK_ROWS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct MemoryRequest {
    pub limit: usize,
    /// The limit is the machine's, not the user's, so there is no call to use all of it.
    pub limit_is_auto: bool,
    pub context: usize,
    /// If false, the user chose the context, and everything else shrinks to make room for it.
    pub context_is_auto: bool,
    pub shape: BatchShape,
    pub has_disk: bool,
    /// The matrices to repack if there is room.
    pub repack: Repackable,
    pub device: DeviceBudget,
}

/// A second limit, for memory on a GPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceBudget {
    pub limit: usize,
    /// The GPU's own memory, which is used first. The rest is the host's, and counts against the first limit too.
    pub dedicated: usize,
}

impl DeviceBudget {
    /// Whether part of the limit is the host's memory.
    pub fn is_shared(self) -> bool {
        self.dedicated < self.limit
    }
}

/// What a model's working memory depends on, pages aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchShape {
    /// Sequences in a batch, which is how many requests run at once.
    pub sequences: usize,
    /// Rows in a step.
    pub rows: usize,
    /// Rows that a reply may have in a step: `SPECULATIVE_ROWS` to speculate, 0 not to.
    pub speculative_rows: usize,
}

impl BatchShape {
    pub const SPECULATIVE_ROWS: usize = 16;

    pub fn capacity(self, pages: usize) -> Capacity {
        let Self { sequences, rows, speculative_rows } = self;
        let outputs =
            (sequences * speculative_rows.min(BLOCK_ROWS)).max(speculative_rows).min(rows).max(sequences);
        Capacity { rows, outputs, pages, slots: sequences, speculative_rows }
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct MemoryCosts {
    /// The process without a model or a request.
    pub process: usize,
    /// What requests hold outside the model, for each token of the context.
    pub context_token: usize,
    pub page: usize,
    /// 0 for a model without recurrent state.
    pub snapshot: usize,
}

impl MemoryCosts {
    /// The cache's part of `page`: the page's tokens, hashes, links and counts. Entries share these, so the
    /// cache needs nothing more for a longer context.
    pub const PAGE_RECORD: usize = 512;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryPlan {
    pub context: usize,
    pub shape: BatchShape,
    /// How many pages the KV cache has.
    pub pages: usize,
    pub bytes: MemoryBreakdown,
    /// The limit left the cache smaller than it is by default.
    pub cache_is_cut: bool,
    pub placement: Placement,
    /// How many matrices are repacked.
    pub repacked: usize,
}

/// How the weights are held, from the best way to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    /// Every matrix that was asked for is repacked.
    Whole,
    /// Some matrices stay mapped for want of room, and are counted in the plan.
    Mapped,
    /// The mapped matrices are not counted: the system pages them in and out as it must.
    Paged,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryBreakdown {
    /// The weights that count against the limit.
    pub weights: usize,
    /// The weights that stay in their files, charged or not.
    pub mapped: usize,
    pub working: usize,
    pub process: usize,
    pub pages: usize,
    /// Includes the buffers for reading and writing the disk cache.
    pub snapshots: usize,
    /// The most that the process holds at once, while loading or afterwards.
    pub peak: usize,
    /// All that is on a GPU. Where the GPU shares the host's memory, that part is also in the fields above.
    pub device: usize,
}

/// Advice for when no plan fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    /// The smallest limit under which the same request would fit. `None` if the GPU's memory is what falls
    /// short.
    pub least_limit: Option<usize>,
    /// The longest context that this limit has room for, if it has room for any.
    pub longest_context: Option<usize>,
}
