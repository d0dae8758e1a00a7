//! Frees KV pages and snapshots by evicting the cache entries that are worth least.

use std::time::Duration;

use super::KvCache;
use super::entry::{CacheEntry, EntryRole};
use crate::step_context::StepContext;

impl KvCache {
    /// Evicts until `count` pages are free. Running requests must leave that many.
    pub(super) fn free_pages(&mut self, count: usize, ctx: &mut StepContext) {
        while self.pages.free_count() < count {
            // Only the end of a branch of the tree gives pages back.
            let is_leaf = |entry: &CacheEntry| self.is_leaf(entry.last_page());
            let (cheapest, _) = self.cheapest(ctx.now, is_leaf).expect("a cached page leads to a leaf");
            let index = self.victim(cheapest, ctx.now, is_leaf);
            self.spill_for_eviction(index, ctx);
            let free = self.pages.free_count();
            if self.entries[index].snapshot.is_some() {
                self.evictions += 1;
                self.remove(index);
            } else {
                self.trim(index, count);
            }
            self.evictions += (self.pages.free_count() - free) as u64;
        }
    }

    /// Makes room for a new snapshot, unless that would evict an entry of greater `worth`. A snapshot that
    /// `is_unlikely_reused` never evicts an entry whose conversation is expected back.
    pub(super) fn free_snapshot(
        &mut self,
        worth: f64,
        is_unlikely_reused: bool,
        ctx: &mut StepContext,
    ) -> bool {
        !self.snapshots.are_exhausted() || self.evict_cheapest(worth, is_unlikely_reused, ctx)
    }

    pub(super) fn evict_cheapest(
        &mut self,
        at_most: f64,
        keep_expected: bool,
        ctx: &mut StepContext,
    ) -> bool {
        let cheapest = self.cheapest(ctx.now, |_| true).filter(|&(_, worth)| worth <= at_most);
        let Some((cheapest, _)) = cheapest else { return false };
        let index = self.victim(cheapest, ctx.now, |_| true);
        let benefit = self.reuse.benefit(&self.entries[index], &self.entries, ctx.now);
        if keep_expected && benefit.is_some_and(|benefit| benefit > 0.0) {
            return false;
        }
        self.spill_for_eviction(index, ctx);
        let (free, snapshots) = (self.pages.free_count(), self.snapshots.in_use());
        self.remove(index);
        self.evictions += (self.pages.free_count() - free + snapshots - self.snapshots.in_use()) as u64;
        true
    }

    pub(super) fn remove(&mut self, index: usize) {
        let entry = self.entries.remove(index);
        self.pages.remove_entry(entry.prefix);
        self.snapshots.put_back(entry.snapshot);
    }

    /// An entry does not age while a request that passes through it runs.
    pub(super) fn worth(&self, entry: &CacheEntry, now: Duration) -> f64 {
        let is_in_use = entry.role != EntryRole::Fallback && self.pages.is_running(entry.last_page());
        entry.worth(if is_in_use { entry.used } else { now })
    }

    /// The eligible entry that is worth least, and its worth. Among equals, the oldest.
    fn cheapest(&self, now: Duration, is_eligible: impl Fn(&CacheEntry) -> bool) -> Option<(usize, f64)> {
        let eligible = self.entries.iter().enumerate().filter(|(_, entry)| is_eligible(entry));
        eligible.map(|(index, entry)| (index, self.worth(entry, now))).min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Chooses what to evict: the cheapest entry, unless its conversation is expected back. Its age then
    /// means that its next request is near, so the expected entry of least benefit is evicted instead.
    fn victim(&self, cheapest: usize, now: Duration, is_eligible: impl Fn(&CacheEntry) -> bool) -> usize {
        let benefit =
            |index: usize| Some((index, self.reuse.benefit(&self.entries[index], &self.entries, now)?));
        let eligible = (0..self.entries.len()).filter(|&index| is_eligible(&self.entries[index]));
        let least = |_| eligible.filter_map(benefit).min_by(|a, b| a.1.total_cmp(&b.1));
        benefit(cheapest).and_then(least).map_or(cheapest, |(index, _)| index)
    }

    fn is_leaf(&self, page: u32) -> bool {
        !self.pages.is_running(page) && !self.pages.is_continued(page)
    }

    /// An entry without a snapshot can give up its last pages and keep the rest.
    fn trim(&mut self, index: usize, until_free: usize) {
        let entry = &mut self.entries[index];
        while let Some(rest) = self.pages.pop_entry_page(entry.prefix) {
            (entry.prefix, entry.prompt_end) = (rest, entry.prompt_end.min(rest.len));
            if self.pages.is_continued(rest.last_page) {
                break;
            }
            if self.pages.free_count() >= until_free || self.pages.is_running(rest.last_page) {
                return;
            }
        }
        self.remove(index);
    }
}
