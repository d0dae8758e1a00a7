//! The index that a store shares with its writer thread. No file is touched under its lock.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use super::{DiskStats, Key, folder, segment};

pub const UNREADABLE: &str = "a cached block cannot be read, and will be computed again";

pub struct SharedIndex {
    /// Holds this namespace's segments.
    pub folder: PathBuf,
    pub namespace: [u8; 32],
    state: Mutex<IndexState>,
    changed: Condvar,
}

#[derive(Default)]
pub struct IndexState {
    /// The name of the segment that holds each blob.
    pub stored: HashMap<Key, Arc<Key>>,
    /// The size of each segment, by its name.
    pub segment_bytes: HashMap<Key, u64>,
    /// Advances with each blob that is queued, and each scan.
    pub revision: u64,
    /// A blob stays here until its write has ended, so that it is readable throughout.
    pub queued: HashMap<Key, Arc<Vec<u8>>>,
    pub queued_bytes: usize,
    /// Each queued blob, and the one that it should follow in a segment.
    pub write_order: VecDeque<(Key, Option<Key>)>,
    /// Uses that the files' times do not show yet.
    pub touches: HashMap<Key, SystemTime>,
    last_touch: Option<SystemTime>,
    /// The writer has taken work and not finished it.
    pub busy: bool,
    /// A stored blob turned out to be gone.
    pub outdated: bool,
    /// A reader met damage, which seldom comes alone.
    pub suspects_damage: bool,
    /// Blobs still to be checked because of that damage, the most recently used last.
    pub to_verify: Vec<Key>,
    pub closed: bool,
    pub stats: DiskStats,
    pub warned: HashSet<&'static str>,
}

impl SharedIndex {
    pub fn new(folder: PathBuf, namespace: [u8; 32]) -> Self {
        Self { folder, namespace, state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn path(&self, segment: &Key) -> PathBuf {
        folder::segment_path(&self.folder, segment)
    }

    pub fn lock(&self) -> MutexGuard<'_, IndexState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut IndexState) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    /// Returns early if the store is closed.
    pub fn wait_while(
        &self,
        timeout: Duration,
        waiting: impl Fn(&IndexState) -> bool,
    ) -> MutexGuard<'_, IndexState> {
        let waited =
            self.changed.wait_timeout_while(self.lock(), timeout, |state| !state.closed && waiting(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Reads a stored blob into the empty `payload`. If that fails, its whole segment is forgotten, and deleted
    /// if damaged.
    pub fn read(&self, key: &Key, payload: &mut Vec<u8>) -> Result<(), ErrorKind> {
        let name = self.lock().stored.get(key).cloned().ok_or(ErrorKind::NotFound)?;
        let path = self.path(&name);
        let Err(error) = segment::read(&path, &self.namespace, key, payload) else { return Ok(()) };
        if error.kind() == ErrorKind::InvalidData {
            drop(fs::remove_file(path));
        }
        if error.kind() != ErrorKind::NotFound {
            self.report(UNREADABLE, &error);
        }
        self.change(|state| {
            state.stored.retain(|_, segment| *segment != name);
            state.outdated = true;
        });
        Err(error.kind())
    }

    /// Counts every failure, and logs the first of each kind.
    pub fn report(&self, kind: &'static str, error: &io::Error) {
        let is_first = self.change(|state| {
            state.stats.errors += 1;
            state.warned.insert(kind)
        });
        if is_first {
            tracing::warn!("disk cache: {kind}: {error}");
        }
    }
}

impl IndexState {
    pub fn contains(&self, key: &Key) -> bool {
        self.stored.contains_key(key) || self.queued.contains_key(key)
    }

    pub fn has_work(&self) -> bool {
        !self.write_order.is_empty() || !self.touches.is_empty()
    }

    /// Work that a flush does not wait for.
    pub fn needs_maintenance(&self) -> bool {
        self.outdated || self.suspects_damage || !self.to_verify.is_empty()
    }

    pub fn enqueue(&mut self, key: Key, bytes: Vec<u8>, after: Option<Key>) {
        self.queued_bytes += bytes.len();
        self.queued.insert(key, Arc::new(bytes));
        self.write_order.push_back((key, after));
        self.revision += 1;
    }

    /// The latest use of each segment. The touch of a blob that is queued waits for its write.
    pub fn take_touches(&mut self) -> HashMap<Arc<Key>, SystemTime> {
        let mut latest = HashMap::new();
        for (key, time) in std::mem::take(&mut self.touches) {
            if self.queued.contains_key(&key) {
                self.touches.insert(key, time);
            } else if let Some(segment) = self.stored.get(&key) {
                let used = latest.entry(Arc::clone(segment)).or_insert(time);
                *used = time.max(*used);
            }
        }
        latest
    }

    pub fn touch(&mut self, key: Key) {
        if self.contains(&key) {
            // Times differ however coarse the clock, so the order of touches is the order of eviction.
            let earliest = self.last_touch.map(|last| last + Duration::from_micros(1));
            self.last_touch = earliest.max(Some(SystemTime::now()));
            self.touches.extend(self.last_touch.map(|time| (key, time)));
        }
    }
}
