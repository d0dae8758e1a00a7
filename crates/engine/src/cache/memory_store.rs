//! A store for tests, whose blobs vanish or rot on demand and whose writes end only at a flush.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::disk::{DiskStats, Key, Store};

#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<Contents>>);

#[derive(Default)]
pub struct Contents {
    /// `None` is a blob that seems to be there until it is read.
    pub blobs: BTreeMap<Key, Option<Vec<u8>>>,
    /// Every key put, in order.
    pub written: Vec<Key>,
    pub queued_bytes: usize,
    pub most_queued_bytes: usize,
    pub damaged_reads: usize,
    /// How often `contains` was called.
    pub lookups: usize,
    pub is_full: bool,
    pub is_temporary: bool,
    /// Beyond this many blobs, those written first go.
    pub most_blobs: Option<usize>,
}

impl MemoryStore {
    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap()
    }
}

impl Store for MemoryStore {
    fn contains(&self, key: &Key) -> bool {
        let mut contents = self.contents();
        contents.lookups += 1;
        contents.blobs.contains_key(key)
    }

    fn revision(&self) -> u64 {
        self.contents().written.len() as u64
    }

    fn put(&self, key: Key, bytes: Vec<u8>, _: Option<Key>) -> bool {
        let mut contents = self.contents();
        if !contents.is_full {
            contents.queued_bytes += bytes.len();
            contents.most_queued_bytes = contents.most_queued_bytes.max(contents.queued_bytes);
            contents.written.push(key);
            contents.blobs.insert(key, Some(bytes));
            if let Some(oldest) =
                contents.most_blobs.and_then(|most| contents.written.iter().nth_back(most).copied())
            {
                contents.blobs.remove(&oldest);
            }
        }
        !contents.is_full
    }

    fn queued_bytes(&self) -> usize {
        self.contents().queued_bytes
    }

    fn read(&self, key: &Key, into: &mut Vec<u8>) -> bool {
        let mut contents = self.contents();
        if let Some(Some(bytes)) = contents.blobs.get(key) {
            bytes.clone_into(into);
            return true;
        }
        contents.blobs.remove(key);
        contents.damaged_reads += 1;
        false
    }

    fn touch(&self, _: &Key) {}

    fn flush(&self, _: Duration) {
        self.contents().queued_bytes = 0;
    }

    fn share(&self, _: usize, _: bool) -> f64 {
        self.contents().most_blobs.map_or(0.0, |most| 1.0 / most as f64)
    }

    fn close(&self) {}

    fn stats(&self) -> DiskStats {
        DiskStats::default()
    }

    fn is_persistent(&self) -> bool {
        !self.contents().is_temporary
    }
}
