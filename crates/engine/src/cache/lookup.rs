//! Finds the longest cached prefix that a request can resume from, in RAM or on disk.

use riffle_ops::PAGE_TOKENS;

use super::KvCache;
use super::block_hashes::BlockHashes;
use super::block_table::BlockTable;
use super::disk_tier::DiskTier;

/// Reading has a fixed cost, which a smaller gain over RAM does not repay.
const MIN_DISK_GAIN: usize = 32;

/// The result of a lookup, valid only until the cache next changes.
#[derive(Clone, Copy, Default)]
pub struct CacheHit {
    pub len: usize,
    pub(super) source: HitSource,
    /// How far the cached KV pages match. Beyond `len` they are useless, because no snapshot goes with them.
    pub(super) matched: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum HitSource {
    #[default]
    Nothing,
    Memory(usize),
    Disk,
}

impl CacheHit {
    pub fn is_on_disk(&self) -> bool {
        self.source == HitSource::Disk
    }
}

impl KvCache {
    pub fn find(&self, table: &BlockTable) -> CacheHit {
        let mut hit = CacheHit::default();
        if !table.is_cached || !self.can_save() {
            return hit;
        }
        let last = table.tokens().len() - 1;
        for (index, entry) in self.entries.iter().enumerate() {
            let shared = entry.hashes.common_prefix_len(&table.hashes).min(last);
            hit.matched = hit.matched.max(shared);
            if shared > hit.len && (shared == entry.len() || entry.snapshot.is_none()) {
                (hit.len, hit.source) = (shared, HitSource::Memory(index));
            }
        }
        let Some(tier) = &self.tier else { return hit };
        let hashes = &table.hashes;
        let has_page = |index| self.has_page(tier, hashes, index);
        let available = (0..last / PAGE_TOKENS).take_while(|&index| has_page(index)).count() * PAGE_TOKENS;
        hit.matched = hit.matched.max(available);
        // The disk has no index of entries. Any length could be one, so each is tried, deepest first.
        let deepest = (available + PAGE_TOKENS - 1).min(last).min(table.disk_ceiling);
        let mut lengths = (hit.len + MIN_DISK_GAIN..=deepest).rev();
        let is_entry = |len: &usize| {
            let key = hashes.key(*len);
            tier.has_state(&key) && (len.is_multiple_of(PAGE_TOKENS) || tier.has(&key))
        };
        if let Some(len) = lengths.find(is_entry) {
            (hit.len, hit.source) = (len, HitSource::Disk);
        }
        hit
    }

    /// How many pages running requests must give up before this one can start from `hit`.
    pub fn shortfall(&self, table: &BlockTable, hit: CacheHit) -> usize {
        let shared = self.resident(&table.hashes, hit.len).filter(|&page| self.pages.is_running(page));
        (table.tokens().len().div_ceil(PAGE_TOKENS) - shared.count()).saturating_sub(self.spare_pages())
    }

    /// The leading full pages of the first `len` tokens, as far as they are in RAM.
    pub(super) fn resident(&self, hashes: &BlockHashes, len: usize) -> impl Iterator<Item = u32> {
        (0..len / PAGE_TOKENS).map_while(move |index| self.pages.find(&hashes.page_key(index, len)))
    }

    fn has_page(&self, tier: &DiskTier, hashes: &BlockHashes, index: usize) -> bool {
        let key = hashes.key((index + 1) * PAGE_TOKENS);
        self.pages.find(&key).is_some() || tier.has(&key)
    }
}
