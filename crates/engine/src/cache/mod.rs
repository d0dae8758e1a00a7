//! The paged KV cache: it allocates the pages of running requests, and keeps finished work as a prefix cache.
//!
//! A page (a block, in vLLM) holds the keys and values of 32 tokens. A cache `entry` is a prefix that a
//! request can resume from: its pages and, if the model has recurrent state or sliding windows, a snapshot of
//! that state (a checkpoint, in llama.cpp). Entries and running requests that share a prefix share its pages,
//! found by their `block_hashes`, so the pages form a `page_tree`, which also holds their tokens.
//!
//! A request starts with a `lookup`. The cache will then `allocate` its `block_table`, may `restore` it from
//! the `disk_tier`, and will `save` an entry at each cache breakpoint. To make room the cache will `evict`,
//! sparing entries whose `reuse` is near, after trying to `spill` to disk. While the model is released, the
//! best entries `swap` out to plain memory.
//!
//! Rows are only ever appended to a page, and by one request. So an entry may end inside a page that is still
//! being filled, and a request that resumes there copies that page. The rows of rejected draft tokens are
//! written over, but no entry ever includes them.

mod allocate;
mod block_hashes;
mod block_table;
mod disk_tier;
mod entry;
mod evict;
mod forecast;
mod limits;
mod lookup;
#[cfg(test)]
pub mod memory_store;
mod page_pool;
mod page_tree;
mod restore;
mod reuse;
mod save;
mod snapshots;
mod spill;
mod swap;
#[cfg(test)]
mod tests;

use riffle_model::Model;

use crate::{Settings, Stats};
pub use block_table::BlockTable;
use disk_tier::DiskTier;
pub use disk_tier::{WriteBudget, staging_bytes};
use entry::CacheEntry;
pub use limits::{MAX_ENTRIES, NEAR_TOKENS};
pub use lookup::CacheHit;
use page_pool::PagePool;
pub use restore::Restored;
use reuse::ReusePredictor;
use snapshots::Snapshots;

pub struct KvCache {
    pages: PagePool,
    entries: Vec<CacheEntry>,
    snapshots: Snapshots,
    tier: Option<DiskTier>,
    reuse: ReusePredictor,
    /// What evictions may still spend on the disk before the next step.
    spill_budget: WriteBudget,
    /// For copying a page.
    page_buffer: Vec<u8>,
    /// The contents of the cached pages, while there is no model.
    swapped: Vec<(u32, Vec<u8>)>,
    evictions: u64,
}

impl KvCache {
    pub fn new(model: &dyn Model, settings: &Settings) -> Self {
        let state_bytes = model.state_size().bytes(settings.state_format);
        let budget = settings.snapshot_bytes;
        let tier =
            settings.disk.clone().map(|disk| DiskTier::new(disk, model.page_bytes(), state_bytes, settings));
        let staging =
            tier.as_ref().filter(|_| settings.staging_bytes.is_none()).map_or(0, DiskTier::staging_bytes);
        Self {
            pages: PagePool::new(model.capacity().pages),
            entries: Vec::new(),
            snapshots: Snapshots::new(state_bytes, settings.state_format, budget.saturating_sub(staging)),
            tier,
            reuse: ReusePredictor::default(),
            spill_budget: WriteBudget::NONE,
            page_buffer: vec![0; model.page_bytes()],
            swapped: Vec::new(),
            evictions: 0,
        }
    }

    /// False if the model has state and there is no room for one snapshot of it.
    pub fn can_save(&self) -> bool {
        !self.snapshots.are_needed() || self.snapshots.limit() > 0
    }

    /// How many pages no running request holds: the free ones, and those that eviction would free.
    pub fn spare_pages(&self) -> usize {
        self.pages.total() - self.pages.running()
    }

    pub fn report(&self, stats: &mut Stats) {
        stats.pages_total = self.pages.total();
        stats.pages_running = self.pages.running();
        stats.pages_cached = self.spare_pages() - self.pages.free_count();
        stats.snapshots = self.snapshots.in_use();
        stats.snapshot_bytes = self.snapshots.in_use() * self.snapshots.bytes_each();
        stats.evictions += self.evictions;
    }

    /// Checks every reference count against the block tables and the entries.
    #[cfg(test)]
    pub fn audit(&self, tables: &[&BlockTable]) {
        let running: Vec<_> = tables.iter().map(|table| &table.pages[..]).collect();
        let cached: Vec<_> = self.entries.iter().map(|entry| entry.prefix).collect();
        self.pages.audit(&running, &cached);
        let held = self.entries.iter().filter(|entry| entry.snapshot.is_some()).count();
        let restoring = tables.iter().filter_map(|table| table.restore.as_ref()?.snapshot.as_ref()).count();
        assert_eq!(self.snapshots.in_use(), held + restoring, "a snapshot has leaked");
        assert!(self.snapshots.in_use() <= self.snapshots.limit() && self.entries.len() <= MAX_ENTRIES);
    }
}
