//! The interface of both kinds of disk cache.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

pub type Key = [u8; 32];

/// A backstop for a stalled volume. Callers keep to their own budget through [`Store::queued_bytes`].
pub const MAX_QUEUED_BYTES: usize = 2 << 30;

/// One model's blobs. Any of them may vanish at any time.
pub trait Store: Send + Sync {
    /// Whether the blob is queued or believed to be stored. Touches no file.
    fn contains(&self, key: &Key) -> bool;

    /// Advances whenever [`contains`](Self::contains) may have become true of a key, whoever wrote the blob.
    fn revision(&self) -> u64;

    /// Queues a write and returns at once; false if the write is refused. A key is a hash of its content, so
    /// a blob that is already stored is only touched. `after` names a blob that is used whenever this one is,
    /// so the store may keep and evict the two together.
    fn put(&self, key: Key, bytes: Vec<u8>, after: Option<Key>) -> bool;

    /// The memory held by writes that have not finished.
    fn queued_bytes(&self) -> usize;

    /// Replaces the contents of `into` with the blob, and touches it. False, with `into` empty, if
    /// the blob is missing or damaged.
    fn read(&self, key: &Key, into: &mut Vec<u8>) -> bool;

    /// Makes a blob the last to be evicted. Returns at once.
    fn touch(&self, key: &Key);

    /// Waits for queued writes and touches, for at most `timeout`.
    fn flush(&self, timeout: Duration);

    /// The fraction of the store that a new blob of this size takes, as the first of a run or a later one. Once
    /// the fractions add up to 1, writes evict.
    fn share(&self, bytes: usize, starts_run: bool) -> f64;

    /// If a stored blob is kept and evicted with others: the name of their segment, and the fraction of the
    /// store that all of it takes.
    fn segment_share(&self, _key: &Key) -> Option<(Key, f64)> {
        None
    }

    /// Whether blobs outlive the process.
    fn is_persistent(&self) -> bool;

    /// Abandons queued writes, refuses later ones and, without persistence, deletes the blobs. For a
    /// process that exits without dropping every handle.
    fn close(&self);

    fn stats(&self) -> DiskStats;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskStats {
    /// The size of all blobs, other models' included, as last seen.
    pub bytes: u64,
    pub limit: u64,
    /// This model's blobs that are on the volume.
    pub entries: u64,
    pub reads: u64,
    pub writes: u64,
    /// Failed writes, and damaged or unreadable blobs.
    pub errors: u64,
}

/// A handle to a store; clones share it.
#[derive(Clone)]
pub struct Disk(Arc<dyn Store>);

impl Disk {
    pub(crate) fn new(store: impl Store + 'static) -> Self {
        Self(Arc::new(store))
    }
}

impl Deref for Disk {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        self.0.as_ref()
    }
}
