//! Allocates a request's KV pages and its starting state, and frees them.

use riffle_ops::{PAGE_TOKENS, Result};

use super::KvCache;
use super::block_table::{BlockTable, MIN_STATE_TOKENS, is_just_before};
use super::entry::EntryRole;
use super::limits::NEAR_TOKENS;
use super::lookup::{CacheHit, HitSource};
use crate::step_context::StepContext;

/// An entry where two prompts diverge must save this many tokens to be worth a snapshot and the extra step.
const MIN_DIVERGENCE_GAIN: usize = 64;

impl KvCache {
    /// Allocates pages for all of a request's tokens, sharing those of the `hit`. There must be no
    /// `shortfall`.
    pub fn allocate(
        &mut self,
        table: &mut BlockTable,
        slot: u32,
        hit: CacheHit,
        ctx: &mut StepContext,
    ) -> Result<()> {
        // All that is needed from the entry is taken first, since making room may evict it.
        if let HitSource::Memory(index) = hit.source {
            self.resume(index, hit.len, slot, ctx)?;
        }
        table.pages.extend(table.hashes.page_keys(hit.len).iter().map_while(|key| self.pages.find(key)));
        table.pages.iter().for_each(|&page| self.pages.hold(page));
        let resident = table.pages.len();
        table.hashed_pages = resident;
        if table.is_cached && self.can_save() {
            self.update_entries(table, hit.len, ctx);
            self.plan_stops(table, hit);
        }
        let fits = self.grow(table, ctx);
        assert!(fits, "a request was started without room");
        if hit.is_on_disk() {
            self.begin_restore(table, resident, hit.len, ctx);
            return Ok(());
        }
        if !hit.len.is_multiple_of(PAGE_TOKENS) {
            ctx.model.import_page(&self.page_buffer, table.pages[resident]);
        }
        (table.computed, table.saved) = (hit.len, hit.len);
        Ok(())
    }

    /// Allocates the pages that a request's new tokens need. False, with none allocated, if running requests
    /// hold too many.
    pub fn grow(&mut self, table: &mut BlockTable, ctx: &mut StepContext) -> bool {
        let missing = table.tokens().len().div_ceil(PAGE_TOKENS) - table.pages.len();
        let fits = missing <= self.spare_pages();
        if fits {
            self.extend(table, missing, ctx);
        }
        fits
    }

    /// How many tokens a request would have room for with every spare page.
    pub fn token_capacity(&self, table: &BlockTable) -> usize {
        (table.pages.len() + self.spare_pages()) * PAGE_TOKENS
    }

    /// Allocates spare pages for up to `rows` after what a request has computed, for draft tokens. Returns
    /// how many rows fit.
    pub fn allocate_lookahead(
        &mut self,
        table: &mut BlockTable,
        rows: usize,
        ctx: &mut StepContext,
    ) -> usize {
        let end = self.token_capacity(table).min(table.computed + rows);
        self.extend(table, end.div_ceil(PAGE_TOKENS).saturating_sub(table.pages.len()), ctx);
        end - table.computed
    }

    /// Frees the lookahead pages that no accepted token needs.
    pub fn free_lookahead(&mut self, table: &mut BlockTable) {
        let needed = table.tokens().len().div_ceil(PAGE_TOKENS).min(table.pages.len());
        table.pages.drain(needed..).for_each(|page| self.pages.release(page));
    }

    /// Frees a request's pages. If its slot and pages are `sound`, its work stays in the prefix cache.
    pub fn free(&mut self, table: &mut BlockTable, slot: u32, sound: bool, ctx: &mut StepContext) {
        if let Some(restore) = table.restore.take() {
            self.snapshots.put_back(restore.snapshot);
        }
        // The entries whose pages the request held start to age only now.
        for entry in &mut self.entries {
            if table.pages.get(entry.prefix.pages() - 1) == Some(&entry.last_page())
                && entry.role != EntryRole::Fallback
            {
                entry.used = ctx.now;
            }
        }
        if sound {
            self.save(table, slot, ctx);
        }
        table.hashes.hash_full_pages();
        if table.is_cached && self.can_save() && table.prompt_end() >= MIN_STATE_TOKENS {
            self.reuse.end(table, ctx.now);
        }
        // In reverse, so that the pages are allocated again in ascending order.
        table.pages.drain(..).rev().for_each(|page| self.pages.release(page));
        table.stops.clear();
        (table.computed, table.saved, table.hashed_pages) = (0, 0, 0);
    }

    /// Makes `leader` save an entry for `follower`, if waiting for that beats resuming from `hit`.
    /// Returns how far the leader must get.
    pub fn arrange_prefix_sharing(
        &self,
        leader: &mut BlockTable,
        follower: &BlockTable,
        hit: CacheHit,
    ) -> Option<usize> {
        let len = leader.useful_to(follower);
        if !self.can_save() || len <= leader.computed.max(hit.len) {
            return None;
        }
        if len >= hit.len + MIN_DIVERGENCE_GAIN {
            leader.add_divergence(len);
        }
        leader.stop_for(len).filter(|&stop| stop > hit.len)
    }

    fn extend(&mut self, table: &mut BlockTable, pages: usize, ctx: &mut StepContext) {
        self.free_pages(pages, ctx);
        table.pages.extend((0..pages).map_while(|_| self.pages.take()));
    }

    /// Puts an entry's state in the slot, and its partly filled page in the buffer.
    fn resume(&mut self, index: usize, len: usize, slot: u32, ctx: &mut StepContext) -> Result<()> {
        let entry = &self.entries[index];
        if !len.is_multiple_of(PAGE_TOKENS) {
            ctx.model
                .export_page(self.pages.tree.shorten(entry.prefix, len).last_page, &mut self.page_buffer)?;
        }
        if let Some(snapshot) = &entry.snapshot {
            self.snapshots.install(snapshot, ctx.model, slot);
        }
        Ok(())
    }

    /// Renews the entries that a request's conversation still needs, and demotes those that it has moved past
    /// to fallbacks.
    fn update_entries(&mut self, table: &mut BlockTable, resumed: usize, ctx: &StepContext) {
        let tree = &self.pages.tree;
        let shared_prefixes = self.entries.iter().filter(|entry| entry.role == EntryRole::SharedPrefix);
        let shared_prefixes =
            shared_prefixes.filter(|entry| entry.is_prefix_of(&table.hashes, tree)).map(|entry| entry.len());
        let first_breakpoint = table.breakpoints[..table.breakpoints.len() - 1].first().copied();
        table.shared_prefix = shared_prefixes.chain(first_breakpoint).min().unwrap_or(0);
        let last_prompt = self.reuse.begin(table, ctx.now).unwrap_or(0);
        table.has_returned = resumed.max(last_prompt) > table.shared_prefix + MIN_STATE_TOKENS;
        if resumed + NEAR_TOKENS < last_prompt {
            self.entries.iter_mut().for_each(|entry| entry.forecast.learn_from(&table.forecast));
        }
        for entry in &mut self.entries {
            let (len, shared) = (entry.len(), tree.common_len(entry.prefix, &table.hashes));
            let is_at_breakpoint =
                table.breakpoints.iter().any(|&breakpoint| is_just_before(len, breakpoint));
            if shared == len && (len == resumed || len == table.shared_prefix || is_at_breakpoint) {
                let (role, value) = table.role_and_value(len);
                entry.renew(role, value, table.forecast, ctx.now);
            } else if shared >= entry.prompt_end && entry.role == EntryRole::Conversation {
                entry.role = EntryRole::Fallback;
            }
        }
    }

    fn plan_stops(&self, table: &mut BlockTable, hit: CacheHit) {
        if !self.snapshots.are_needed() {
            return;
        }
        let is_new =
            |breakpoint: &&usize| **breakpoint > hit.len + NEAR_TOKENS && **breakpoint >= MIN_STATE_TOKENS;
        table.stops.extend(table.breakpoints.iter().filter(is_new));
        if hit.matched >= hit.len + MIN_DIVERGENCE_GAIN {
            table.add_divergence(hit.matched);
        }
    }
}
