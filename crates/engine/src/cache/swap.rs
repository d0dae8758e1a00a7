//! Keeps cached conversations in plain memory while the model, which holds the KV pages, is released.

use std::collections::HashMap;

use riffle_model::Model;

use super::KvCache;
use super::entry::{CacheEntry, EntryRole};
use crate::step_context::StepContext;

impl KvCache {
    /// Copies out the best entries that are not on disk, as many as fit in the snapshots' budget together
    /// with their pages, and drops the rest. The model and the copies then fit in the memory plan at once.
    pub fn swap_out(&mut self, ctx: &mut StepContext) {
        self.sort_best_first(ctx.now);
        let mut copies: HashMap<u32, Vec<u8>> = HashMap::new();
        let mut room = self.snapshots.budget();
        let mut index = 0;
        while let Some(entry) = self.entries.get(index) {
            let pages = self.pages.tree.pages_back(entry.prefix);
            let new_pages = Vec::from_iter(pages.take_while(|page| !copies.contains_key(page)));
            let bytes = self.snapshots.bytes_each() + new_pages.len() * self.page_buffer.len();
            if entry.role == EntryRole::Fallback || bytes > room || self.is_on_disk(entry) {
                self.remove(index);
                continue;
            }
            copies.extend(new_pages.into_iter().map(|page| (page, Vec::new())));
            room -= bytes;
            index += 1;
        }
        self.snapshots.shrink();
        if let Some(tier) = &mut self.tier {
            tier.shrink();
        }
        let exported = copies.iter_mut().try_for_each(|(&page, bytes)| {
            bytes.resize(self.page_buffer.len(), 0);
            ctx.model.export_page(page, bytes)
        });
        match exported {
            Ok(()) => self.swapped.extend(copies),
            Err(error) => {
                tracing::warn!("the cache is dropped with the model: {error}");
                self.forget_resident();
            }
        }
    }

    pub fn forget_resident(&mut self) {
        (0..self.entries.len()).rev().for_each(|index| self.remove(index));
        self.snapshots.shrink();
    }

    pub fn swap_in(&mut self, model: &mut dyn Model) {
        for (page, bytes) in std::mem::take(&mut self.swapped) {
            model.import_page(&bytes, page);
        }
    }

    fn is_on_disk(&self, entry: &CacheEntry) -> bool {
        self.tier.as_ref().is_some_and(|tier| {
            let key = |len| self.pages.key(entry.prefix, len);
            (0..tier.blobs(entry.len())).all(|index| tier.has(&tier.blob(key, entry.len(), index).0))
        })
    }
}
