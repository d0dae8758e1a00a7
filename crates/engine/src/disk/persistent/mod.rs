//! Blobs in a folder, which outlive the process. A run of blobs that are used together shares a file.
//!
//! [`PersistentStore`] answers from an index in memory (`shared`) and reads files (`segment`) on the caller's
//! thread. All other use of the `volume` is on the `writer`'s thread, which changes the folder only while it
//! holds the `directory_lock`, and learns what other processes did there from a `directory_scan`.

mod directory_lock;
mod directory_scan;
mod folder;
mod segment;
mod settings;
mod shared;
#[cfg(test)]
mod tests;
mod volume;
mod writer;

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::store::{Disk, DiskStats, Key, MAX_QUEUED_BYTES, Store};
pub use folder::create as create_folder;
pub use settings::DiskSettings;
use shared::SharedIndex;
use volume::Volume;
use writer::Writer;

const FLUSH_ON_DROP: Duration = Duration::from_secs(5);

pub struct PersistentStore {
    shared: Arc<SharedIndex>,
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl Disk {
    pub fn persistent(settings: DiskSettings) -> io::Result<Self> {
        PersistentStore::open(settings).map(Self::new)
    }
}

impl PersistentStore {
    pub fn open(settings: DiskSettings) -> io::Result<Self> {
        Self::open_on(settings, Box::new(volume::FileSystem))
    }

    fn open_on(settings: DiskSettings, volume: Box<dyn Volume>) -> io::Result<Self> {
        let writer = Writer::open(&settings, volume)?;
        let shared = writer.shared();
        let thread = thread::Builder::new().name("riffle-disk".into()).spawn(|| writer.run())?;
        Ok(Self { shared, writer: Mutex::new(Some(thread)) })
    }
}

impl Store for PersistentStore {
    fn contains(&self, key: &Key) -> bool {
        self.shared.lock().contains(key)
    }

    fn revision(&self) -> u64 {
        self.shared.lock().revision
    }

    fn put(&self, key: Key, bytes: Vec<u8>, after: Option<Key>) -> bool {
        self.shared.change(|state| {
            if !state.contains(&key) {
                let fits = segment::file_bytes(bytes.len()) <= state.stats.limit
                    && state.queued_bytes + bytes.len() <= MAX_QUEUED_BYTES;
                if state.closed || !fits {
                    return false;
                }
                state.enqueue(key, bytes, after);
            }
            state.touch(key);
            true
        })
    }

    fn queued_bytes(&self) -> usize {
        self.shared.lock().queued_bytes
    }

    fn read(&self, key: &Key, into: &mut Vec<u8>) -> bool {
        let shared = &self.shared;
        into.clear();
        let queued = shared.lock().queued.get(key).cloned();
        if let Some(bytes) = queued {
            into.extend_from_slice(&bytes);
        } else if let Err(kind) = shared.read(key, into) {
            into.clear();
            shared.change(|state| state.suspects_damage |= kind == ErrorKind::InvalidData);
            return false;
        }
        shared.change(|state| {
            state.stats.reads += 1;
            state.touch(*key);
        });
        true
    }

    fn touch(&self, key: &Key) {
        self.shared.change(|state| state.touch(*key));
    }

    fn flush(&self, timeout: Duration) {
        drop(self.shared.wait_while(timeout, |state| state.busy || state.has_work()));
    }

    fn share(&self, bytes: usize, starts_run: bool) -> f64 {
        let limit = self.shared.lock().stats.limit;
        // A long run needs another head each time that it has filled a segment.
        let blobs_per_head = if starts_run { 1 } else { writer::blobs_per_segment(limit, bytes) };
        (bytes + segment::HEAD_BYTES.div_ceil(blobs_per_head)) as f64 / limit as f64
    }

    fn segment_share(&self, key: &Key) -> Option<(Key, f64)> {
        let state = self.shared.lock();
        let name = **state.stored.get(key)?;
        Some((name, *state.segment_bytes.get(&name)? as f64 / state.stats.limit as f64))
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn close(&self) {
        self.shared.change(|state| state.closed = true);
        if let Some(writer) = self.writer.lock().ok().and_then(|mut writer| writer.take()) {
            drop(writer.join());
        }
    }

    fn stats(&self) -> DiskStats {
        let state = self.shared.lock();
        DiskStats { entries: state.stored.len() as u64, ..state.stats }
    }
}

impl Drop for PersistentStore {
    fn drop(&mut self) {
        self.flush(FLUSH_ON_DROP);
        self.close();
    }
}
