//! Reads a point from disk into a request's pages and slot, a slice at a time.

use std::sync::{Mutex, PoisonError};

use super::snapshots::Snapshot;
use super::tier::Blob;
use super::{Cache, Lease, World};

pub struct Restore {
    len: usize,
    /// The first blob not yet read.
    next: usize,
    pub(super) snapshot: Option<Snapshot>,
}

pub enum Restored {
    Partly,
    Wholly,
    /// A blob was missing or damaged. The request must be closed, and will next find a shallower point.
    Lost,
}

impl Cache {
    /// Only one request may restore at a time, so that there is always a snapshot for it.
    pub(super) fn begin_restore(
        &mut self,
        lease: &mut Lease,
        resident: usize,
        len: usize,
        world: &mut World,
    ) {
        let snapshot = self.snapshots.are_needed().then(|| {
            let is_free = self.free_snapshot(f64::INFINITY, false, world);
            assert!(is_free, "two requests are restoring");
            self.snapshots.take()
        });
        lease.restore = Some(Restore { len, next: resident, snapshot });
    }

    /// Reads about `bytes` more for a request that `is_restoring`.
    pub fn restore(&mut self, lease: &mut Lease, slot: u32, bytes: usize, world: &mut World) -> Restored {
        let (Some(tier), Some(restore)) = (&mut self.tier, &mut lease.restore) else {
            unreachable!("nothing is being restored");
        };
        let (len, end) = (restore.len, tier.blobs(restore.len));
        let (mut slice, mut size) = (Vec::new(), 0);
        while restore.next < end && size < bytes {
            let (key, blob) = tier.blob(&lease.chain, len, restore.next);
            size += tier.size(&blob);
            slice.push((key, blob));
            restore.next += 1;
        }
        let model = Mutex::new(&mut *world.model);
        let state = Mutex::new(restore.snapshot.as_mut().map(Snapshot::bytes_mut).unwrap_or_default());
        let is_whole = tier.read(&slice, |blob, bytes| match blob {
            Blob::Page(index) => {
                model.lock().unwrap_or_else(PoisonError::into_inner).import_page(bytes, lease.pages[*index]);
            }
            Blob::State(part) => {
                state.lock().unwrap_or_else(PoisonError::into_inner)[part.clone()].copy_from_slice(bytes);
            }
        });
        if !is_whole {
            lease.disk_ceiling = len - 1;
            return Restored::Lost;
        }
        if restore.next < end {
            return Restored::Partly;
        }
        let snapshot = lease.restore.take().and_then(|restore| restore.snapshot);
        if let Some(snapshot) = &snapshot {
            self.snapshots.install(snapshot, world.model, slot);
        }
        lease.computed = len;
        self.publish(lease, snapshot, lease.appraise(len).0, world);
        Restored::Wholly
    }
}
