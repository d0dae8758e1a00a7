//! Decides which entries go to disk, and when.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::time::{Duration, Instant};

use riffle_ops::PAGE_TOKENS;

use super::KvCache;
use super::disk_tier::{BlobContent, DiskTier, WriteBudget};
use super::entry::{CacheEntry, EntryRole};
use super::page_pool::PagePool;
use crate::disk::Key;
use crate::step_context::StepContext;

/// An agent in a quick tool loop replaces its entries sooner than this, and they are never written.
const WRITE_BEHIND_DELAY: Duration = Duration::from_secs(5);
/// Shorter entries are not worth the wear of writing a state, except in a `flush`.
const MIN_SPILL_TOKENS: usize = 256;
/// A flush checks its time limit after writing this many bytes.
const FLUSH_SLICE_BYTES: usize = 32 << 20;
/// A flush also checks its time limit after waiting this long for the store.
const FLUSH_MAX_WAIT: Duration = Duration::from_millis(50);
/// A flush fills no more of the store than this, since a store evicts somewhat more than it must.
const FLUSH_SHARE: f64 = 0.9;
const GIVEN_UP: usize = usize::MAX;

impl KvCache {
    pub fn allow_spills(&mut self, budget: WriteBudget) {
        self.spill_budget = budget;
    }

    /// When `write_behind` will next have something to do.
    pub fn next_write(&self) -> Option<Duration> {
        self.unwritten().map(|(_, entry)| entry.used + WRITE_BEHIND_DELAY).min()
    }

    /// Writes part of the best entry that has been unused for `WRITE_BEHIND_DELAY`.
    pub fn write_behind(&mut self, mut budget: WriteBudget, ctx: &mut StepContext) {
        let quiet = self.unwritten().filter(|(_, entry)| entry.used + WRITE_BEHIND_DELAY <= ctx.now);
        let best = quiet.max_by(|a, b| a.1.worth(ctx.now).total_cmp(&b.1.worth(ctx.now)));
        if let Some((index, _)) = best {
            self.spill(index, &mut budget, ctx);
        }
    }

    /// Writes all but the fallback entries, the best first, for at most `limit` or until `is_cancelled`. An
    /// entry is left out if the store would have to drop a better one for it.
    pub fn flush(&mut self, limit: Duration, is_cancelled: impl Fn() -> bool, ctx: &mut StepContext) {
        let began = Instant::now();
        let goes_on = || began.elapsed() < limit && !is_cancelled();
        self.sort_best_first(ctx.now);
        let (mut chosen, mut charged, mut room) = (HashSet::new(), HashSet::new(), FLUSH_SHARE);
        for index in 0..self.entries.len() {
            let (Some(tier), entry) = (&self.tier, &mut self.entries[index]) else { return };
            if entry.role == EntryRole::Fallback {
                continue;
            }
            let all = (0..blobs(tier, entry)).map(|index| (index, blob(tier, &self.pages, entry, index)));
            let (mut new, mut segments, mut share, mut follows_new) =
                (Vec::new(), HashMap::new(), 0.0, false);
            for (index, (key, content)) in all.filter(|(_, (key, _))| !chosen.contains(key)) {
                new.push(key);
                // Keeping a stored blob keeps its whole segment, such as a reply that was abandoned.
                let segment = tier.store.segment_share(&key);
                let may_branch = !mem::replace(&mut follows_new, segment.is_none());
                if segment.is_none() {
                    share += tier.store.share(tier.size(&content), may_branch || starts_run(entry, index));
                }
                segments.extend(segment.filter(|(name, _)| !charged.contains(name)));
            }
            share += segments.values().sum::<f64>();
            // The best entry may have the whole store.
            if share > if chosen.is_empty() { 1.0 } else { room } {
                continue;
            }
            room -= share;
            // Blobs that are already stored must not be evicted to make room for the rest.
            new.iter().for_each(|key| tier.store.touch(key));
            chosen.extend(new);
            charged.extend(segments.into_keys());
            // Start again from the first blob, since the store may have evicted some.
            entry.spilled = 0;
            while self.is_unwritten(&self.entries[index]) && goes_on() {
                self.spill(
                    index,
                    &mut WriteBudget { bytes: FLUSH_SLICE_BYTES, max_wait: FLUSH_MAX_WAIT },
                    ctx,
                );
            }
        }
        while let Some(tier) = self.tier.as_ref().filter(|tier| tier.store.queued_bytes() > 0 && goes_on()) {
            tier.store.flush(FLUSH_MAX_WAIT);
        }
        // The store has yet to record the order in which the blobs were used.
        if let Some(tier) = self.tier.as_ref().filter(|_| goes_on()) {
            tier.store.flush(limit.saturating_sub(began.elapsed()));
        }
    }

    pub fn is_persistent(&self) -> bool {
        self.tier.as_ref().is_some_and(|tier| tier.store.is_persistent())
    }

    pub(super) fn sort_best_first(&mut self, now: Duration) {
        self.entries.sort_by(|a, b| b.worth(now).total_cmp(&a.worth(now)));
    }

    pub(super) fn spill_for_eviction(&mut self, index: usize, ctx: &mut StepContext) {
        let (entry, mut budget) = (&self.entries[index], self.spill_budget);
        if self.is_unwritten(entry) && entry.len() >= MIN_SPILL_TOKENS {
            self.spill(index, &mut budget, ctx);
            self.spill_budget = budget;
        }
    }

    /// Without persistence, entries are written ahead only when their eviction is in sight.
    fn unwritten(&self) -> impl Iterator<Item = (usize, &CacheEntry)> {
        let has_no_fallback = || self.entries.iter().all(|entry| entry.role != EntryRole::Fallback);
        let is_wanted = self.is_persistent()
            || self.pages.free_count() < self.pages.total() / 8
            || self.snapshots.are_exhausted() && has_no_fallback();
        let is_due =
            |(_, entry): &(usize, &CacheEntry)| entry.len() >= MIN_SPILL_TOKENS && self.is_unwritten(entry);
        self.entries.iter().enumerate().take_while(move |_| is_wanted).filter(is_due)
    }

    fn is_unwritten(&self, entry: &CacheEntry) -> bool {
        let has_more = self.tier.as_ref().is_some_and(|tier| entry.spilled < blobs(tier, entry));
        has_more && entry.role != EntryRole::Fallback
    }

    /// Writes an entry's blobs until `budget` is spent, resuming where the last call stopped.
    fn spill(&mut self, index: usize, budget: &mut WriteBudget, ctx: &mut StepContext) {
        let Some(tier) = &mut self.tier else { return };
        let (pages, entry) = (&self.pages, &mut self.entries[index]);
        let blobs = blobs(tier, entry);
        while entry.spilled < blobs {
            let (key, content) = blob(tier, pages, entry, entry.spilled);
            if !tier.has(&key) {
                let size = tier.size(&content);
                if !tier.charge_write(size, budget) {
                    return;
                }
                let bytes = match content {
                    BlobContent::State(part) => {
                        entry.snapshot.as_ref().map(|state| state.bytes()[part].to_vec())
                    }
                    BlobContent::Page(index) => {
                        let page = pages.tree.shorten(entry.prefix, index * PAGE_TOKENS + 1).last_page;
                        let mut bytes = vec![0; size];
                        ctx.model.export_page(page, &mut bytes).ok().map(|()| bytes)
                    }
                };
                let after = (!starts_run(entry, entry.spilled))
                    .then(|| blob(tier, pages, entry, entry.spilled - 1).0);
                if !bytes.is_some_and(|bytes| tier.put(key, bytes, after)) {
                    entry.spilled = GIVEN_UP;
                    return;
                }
            }
            entry.spilled += 1;
        }
        // The first pages serve the most entries, so the store should drop them last.
        (0..blobs).rev().for_each(|index| tier.store.touch(&blob(tier, pages, entry, index).0));
    }
}

/// An entry without a snapshot also serves a prompt that diverges from it, but on disk a page is found only
/// by the hash of all its tokens. So the page in which the prompt ends is written once more, under the hash
/// that it had at the end of the prompt.
fn blobs(tier: &DiskTier, entry: &CacheEntry) -> usize {
    let ends_inside = entry.prompt_end < entry.len() && !entry.prompt_end.is_multiple_of(PAGE_TOKENS);
    tier.blobs(entry.len()) + usize::from(entry.snapshot.is_none() && ends_inside)
}

/// Whether a blob may fall out of use while those before it stay, so that the store should keep them apart.
/// Only full pages serve later turns, and not those of a reply that the client is likely to rewrite.
fn starts_run(entry: &CacheEntry, index: usize) -> bool {
    let is_rewritten = entry.forecast.will_diverge_before(entry.len(), entry.prompt_end);
    index == 0
        || index == entry.len() / PAGE_TOKENS
        || is_rewritten && index == entry.prompt_end / PAGE_TOKENS
}

fn blob(tier: &DiskTier, pages: &PagePool, entry: &CacheEntry, index: usize) -> (Key, BlobContent) {
    let key = |len| pages.key(entry.prefix, len);
    if index < tier.blobs(entry.len()) {
        tier.blob(key, entry.len(), index)
    } else {
        tier.blob(key, entry.prompt_end, entry.prompt_end / PAGE_TOKENS)
    }
}
