//! Blobs in a folder, found by key: the prefix cache's slow tier.
//!
//! [`Disk`] answers from what it knows in memory (`shared`) and reads files (`blob`) on the caller's
//! thread. Every other use of the `volume` is the `writer`'s, which changes the folder only while it
//! holds the `ledger`, and learns what other processes did there from a `survey`.

mod blob;
mod folder;
mod ledger;
mod shared;
mod survey;
#[cfg(test)]
mod tests;
mod volume;
mod writer;

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use shared::Shared;
use volume::Volume;
use writer::Writer;

pub type Key = [u8; 32];

/// A backstop for a stalled volume. Callers keep to their own budget through [`Disk::queued_bytes`].
const MAX_QUEUED_BYTES: usize = 2 << 30;
const FLUSH_ON_DROP: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct DiskSettings {
    pub directory: PathBuf,
    /// A hash of all that the blobs depend on. Other namespaces' blobs are never read.
    pub namespace: [u8; 32],
    /// For the whole directory. `None` chooses from the volume's free space.
    pub max_bytes: Option<u64>,
    /// Whether blobs outlive the process.
    pub persistent: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskStats {
    /// In the whole directory, as last seen.
    pub bytes: u64,
    pub limit: u64,
    /// Blobs of this namespace that are on the volume.
    pub entries: u64,
    pub reads: u64,
    pub writes: u64,
    /// Failed writes, and damaged or unreadable blobs.
    pub errors: u64,
}

/// A handle to the cache; clones share it. Any blob may vanish at any time.
#[derive(Clone)]
pub struct Disk(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    writer: Mutex<Option<JoinHandle<()>>>,
    persistent: bool,
}

impl Disk {
    pub fn open(settings: DiskSettings) -> io::Result<Self> {
        Self::open_on(settings, Box::new(volume::Real))
    }

    fn open_on(settings: DiskSettings, volume: Box<dyn Volume>) -> io::Result<Self> {
        let writer = Writer::open(&settings, volume)?;
        let shared = writer.shared();
        let thread = thread::Builder::new().name("riffle-disk".into()).spawn(|| writer.run())?;
        Ok(Self(Arc::new(Handle {
            shared,
            writer: Mutex::new(Some(thread)),
            persistent: settings.persistent,
        })))
    }

    pub fn is_persistent(&self) -> bool {
        self.0.persistent
    }

    /// Whether the blob is queued or believed to be stored. Touches no file.
    pub fn contains(&self, key: &Key) -> bool {
        self.0.shared.lock().contains(key)
    }

    /// Queues a write and returns at once; false if it is refused. A key names its content, so one
    /// that is already here is only touched.
    pub fn put(&self, key: Key, bytes: Vec<u8>) -> bool {
        self.0.shared.change(|state| {
            if !state.contains(&key) {
                let fits = blob::file_bytes(bytes.len()) <= state.stats.limit
                    && state.queued_bytes + bytes.len() <= MAX_QUEUED_BYTES;
                if state.closed || !fits {
                    return false;
                }
                state.enqueue(key, bytes);
            }
            state.touch(key);
            true
        })
    }

    /// The memory held by writes that have not finished.
    pub fn queued_bytes(&self) -> usize {
        self.0.shared.lock().queued_bytes
    }

    /// Replaces the contents of `into` with the blob, and touches it. False, with `into` empty, if
    /// the blob is missing or damaged.
    pub fn read(&self, key: &Key, into: &mut Vec<u8>) -> bool {
        let shared = &self.0.shared;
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

    /// Makes a blob the last to be evicted. Returns at once.
    pub fn touch(&self, key: &Key) {
        self.0.shared.change(|state| state.touch(*key));
    }

    /// Waits for queued writes and touches, for at most `timeout`.
    pub fn flush(&self, timeout: Duration) {
        drop(self.0.shared.wait_while(timeout, |state| state.busy || state.has_work()));
    }

    /// Abandons queued writes, refuses later ones and, without persistence, deletes the blobs. For a
    /// process that exits without dropping every clone.
    pub fn close(&self) {
        self.0.close();
    }

    pub fn stats(&self) -> DiskStats {
        let state = self.0.shared.lock();
        DiskStats { entries: state.stored.len() as u64, ..state.stats }
    }
}

impl Handle {
    fn close(&self) {
        self.shared.change(|state| state.closed = true);
        if let Some(writer) = self.writer.lock().ok().and_then(|mut writer| writer.take()) {
            drop(writer.join());
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.persistent {
            drop(self.shared.wait_while(FLUSH_ON_DROP, |state| state.busy || state.has_work()));
        }
        self.close();
    }
}

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Disk").field(&self.0.shared.folder).finish()
    }
}
