//! Saves a running request's progress as cache entries.

use super::KvCache;
use super::block_table::{BlockTable, MIN_STATE_TOKENS, is_just_before};
use super::entry::{CacheEntry, EntryRole};
use super::limits::{MAX_ENTRIES, NEAR_TOKENS};
use super::page_tree::PageTree;
use super::snapshots::Snapshot;
use crate::step_context::StepContext;

/// The tokens between fallback entries in a long prompt. The interval shrinks towards the prompt's end, where
/// edits are likeliest. These entries fall where steps happen to end, so they cost no step of their own.
const MIN_INTERVAL: usize = 256;
const MAX_INTERVAL: usize = 2048;

impl KvCache {
    /// Saves an entry, if one is due, after a step that computed part of a request's prompt.
    pub fn save_if_due(&mut self, table: &mut BlockTable, slot: u32, ctx: &mut StepContext) {
        let left = table.tokens().len() - table.computed;
        if !self.snapshots.are_needed() || table.stops.contains(&table.computed) {
            self.save(table, slot, ctx);
        } else if table.is_cached
            && table.rows_to_stop() > NEAR_TOKENS
            && table.computed - table.saved >= left.clamp(MIN_INTERVAL, MAX_INTERVAL)
        {
            self.capture(table, slot, EntryRole::Fallback, ctx);
        }
    }

    /// Saves an entry at what the request has computed, or renews one that ends just before.
    pub(super) fn save(&mut self, table: &mut BlockTable, slot: u32, ctx: &mut StepContext) {
        let len = table.computed;
        let shortest = if self.snapshots.are_needed() { MIN_STATE_TOKENS } else { 1 };
        if !table.is_cached || len < shortest {
            return;
        }
        table.hashes.hash_full_pages();
        let tree = &self.pages.tree;
        let serves = |entry: &&mut CacheEntry| match entry.snapshot {
            Some(_) => is_just_before(entry.len(), len) && entry.is_prefix_of(&table.hashes, tree),
            None => tree.common_len(entry.prefix, &table.hashes) >= len,
        };
        let (role, value) = table.role_and_value(len);
        if let Some(entry) = self.entries.iter_mut().find(serves) {
            entry.renew(role, value, table.forecast, ctx.now);
            table.saved = len;
        } else if self.snapshots.are_needed() {
            self.capture(table, slot, role, ctx);
        } else {
            self.insert_entry(table, None, role, ctx);
        }
    }

    fn capture(&mut self, table: &mut BlockTable, slot: u32, role: EntryRole, ctx: &mut StepContext) {
        let worth = role.worth(table.role_and_value(table.computed).1, table.computed - table.saved);
        let is_unlikely_reused = role == EntryRole::Fallback
            || table.forecast.will_diverge_before(table.computed, table.prompt_end());
        if self.free_snapshot(worth, is_unlikely_reused, ctx) {
            match self.snapshots.capture(ctx.model, slot) {
                Ok(snapshot) => self.insert_entry(table, Some(snapshot), role, ctx),
                Err(error) => tracing::warn!("a state cannot be cached: {error}"),
            }
        }
    }

    /// Adds an entry at what the request has computed. Its full pages must have been hashed.
    pub(super) fn insert_entry(
        &mut self,
        table: &mut BlockTable,
        snapshot: Option<Snapshot>,
        role: EntryRole,
        ctx: &mut StepContext,
    ) {
        let len = table.computed;
        let entry = CacheEntry {
            prefix: self.pages.add_entry(table),
            snapshot,
            role,
            value: table.role_and_value(len).1,
            gain: len - table.saved,
            prompt_end: table.prompt_end().clamp(1, len),
            used: ctx.now,
            forecast: table.forecast,
            spilled: 0,
        };
        table.saved = len;
        let is_absorbed = |old: &CacheEntry, tree: &PageTree| {
            old.snapshot.is_none() && old.len() <= len && old.is_prefix_of(&table.hashes, tree)
        };
        while let Some(index) = self.entries.iter().position(|old| is_absorbed(old, &self.pages.tree)) {
            self.remove(index);
        }
        self.entries.push(entry);
        if self.entries.len() > MAX_ENTRIES {
            self.evict_cheapest(f64::INFINITY, false, ctx);
        }
    }
}
