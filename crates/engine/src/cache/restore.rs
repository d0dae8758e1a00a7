//! Reads an entry from disk into a request's pages and slot, a slice at a time.

use std::sync::{Mutex, PoisonError};

use super::KvCache;
use super::block_table::{BlockTable, PendingRestore};
use super::disk_tier::BlobContent;
use super::snapshots::Snapshot;
use crate::step_context::StepContext;

pub enum Restored {
    Partly,
    Wholly,
    /// A blob was missing or damaged. The request must be freed, and its next lookup will find a shorter
    /// entry.
    Lost,
}

impl KvCache {
    /// Only one request may restore at a time, so that there is always a snapshot for it.
    pub(super) fn begin_restore(
        &mut self,
        table: &mut BlockTable,
        resident: usize,
        len: usize,
        ctx: &mut StepContext,
    ) {
        let snapshot = self.snapshots.are_needed().then(|| {
            let is_free = self.free_snapshot(f64::INFINITY, false, ctx);
            assert!(is_free, "two requests are restoring");
            self.snapshots.take()
        });
        table.restore = Some(PendingRestore { len, next: resident, snapshot });
    }

    /// Reads about `bytes` more for a request that `is_restoring`.
    pub fn restore(
        &mut self,
        table: &mut BlockTable,
        slot: u32,
        bytes: usize,
        ctx: &mut StepContext,
    ) -> Restored {
        let (Some(tier), Some(restore)) = (&mut self.tier, &mut table.restore) else {
            unreachable!("nothing is being restored");
        };
        let (len, end) = (restore.len, tier.blobs(restore.len));
        let (mut slice, mut size) = (Vec::new(), 0);
        while restore.next < end && size < bytes {
            let (key, blob) = tier.blob(|len| table.hashes.key(len), len, restore.next);
            size += tier.size(&blob);
            slice.push((key, blob));
            restore.next += 1;
        }
        let model = Mutex::new(&mut *ctx.model);
        let state = Mutex::new(restore.snapshot.as_mut().map(Snapshot::bytes_mut).unwrap_or_default());
        let is_whole = tier.read(&slice, |blob, bytes| match blob {
            BlobContent::Page(index) => {
                model.lock().unwrap_or_else(PoisonError::into_inner).import_page(bytes, table.pages[*index]);
            }
            BlobContent::State(part) => {
                state.lock().unwrap_or_else(PoisonError::into_inner)[part.clone()].copy_from_slice(bytes);
            }
        });
        if !is_whole {
            table.disk_ceiling = len - 1;
            return Restored::Lost;
        }
        if restore.next < end {
            return Restored::Partly;
        }
        let snapshot = table.restore.take().and_then(|restore| restore.snapshot);
        if let Some(snapshot) = &snapshot {
            self.snapshots.install(snapshot, ctx.model, slot);
        }
        table.computed = len;
        self.insert_entry(table, snapshot, table.role_and_value(len).0, ctx);
        Restored::Wholly
    }
}
