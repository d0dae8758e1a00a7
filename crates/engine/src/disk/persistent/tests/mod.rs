mod blobs;
mod segments;
mod sharing;
mod space;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::volume::Volume;
use super::{DiskSettings, Key, PersistentStore, Store, folder, segment};
use crate::disk::space::KEPT_FREE;

const PAYLOAD: usize = 1000;
/// A segment with one blob.
const FILE: u64 = (segment::HEAD_BYTES + PAYLOAD) as u64;
const FOREVER: Duration = Duration::from_secs(600);

/// A directory on a volume of a chosen size.
#[derive(Clone)]
struct TestVolume {
    root: Arc<tempfile::TempDir>,
    /// Beyond what is kept free.
    spare: Arc<AtomicU64>,
    /// Writes fail half way once this many bytes are written, whatever the volume claims.
    quota: Arc<AtomicU64>,
    fails_once: Arc<AtomicBool>,
    /// Writes wait while a test holds this.
    gate: Arc<Mutex<()>>,
}

impl TestVolume {
    fn new() -> Self {
        let plenty = || Arc::new(AtomicU64::new(1 << 40));
        Self {
            root: Arc::new(tempfile::tempdir().unwrap()),
            spare: plenty(),
            quota: plenty(),
            fails_once: Arc::default(),
            gate: Arc::default(),
        }
    }

    fn directory(&self) -> PathBuf {
        self.root.path().join("cache")
    }

    fn settings(&self, namespace: u8, files: u64) -> DiskSettings {
        let max_bytes = Some(files * FILE);
        DiskSettings { directory: self.directory(), namespace: key(namespace), max_bytes }
    }

    fn open_with(&self, settings: DiskSettings) -> io::Result<PersistentStore> {
        PersistentStore::open_on(settings, Box::new(self.clone()))
    }

    /// With a limit of so many `files`.
    fn open(&self, namespace: u8, files: u64) -> PersistentStore {
        self.open_with(self.settings(namespace, files)).unwrap()
    }

    fn path(&self, namespace: u8, id: u8) -> PathBuf {
        folder::segment_path(&self.directory().join(hex::encode(key(namespace))), &key(id))
    }

    /// Every file but the lock file.
    fn files(&self) -> Vec<PathBuf> {
        let mut files = walk(&self.directory());
        files.retain(|path| !path.ends_with(folder::LOCK_FILE));
        files
    }

    fn bytes(&self) -> u64 {
        self.files().iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum()
    }
}

impl Volume for TestVolume {
    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(KEPT_FREE + self.spare.load(SeqCst) - self.bytes())
    }

    fn write(&self, file: &mut File, bytes: &[u8]) -> io::Result<()> {
        drop(self.gate.lock());
        if self.fails_once.swap(false, SeqCst) {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let taken = bytes.len().min(self.quota.load(SeqCst) as usize);
        self.quota.fetch_sub(taken as u64, SeqCst);
        file.write_all(&bytes[..taken])?;
        if taken < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

fn walk(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| walk(&entry.path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn key(id: u8) -> Key {
    [id; 32]
}

fn payload(id: u8) -> Vec<u8> {
    (0..PAYLOAD).map(|at| (at as u8).wrapping_mul(31) ^ id).collect()
}

fn store(disk: &PersistentStore, ids: impl IntoIterator<Item = u8>) {
    for id in ids {
        assert!(disk.put(key(id), payload(id), None));
    }
    disk.flush(FOREVER);
}

/// Stores each blob after the one before it.
fn store_run(disk: &PersistentStore, ids: impl IntoIterator<Item = u8>) {
    let mut after = None;
    for id in ids {
        assert!(disk.put(key(id), payload(id), after.replace(key(id))));
    }
    disk.flush(FOREVER);
}

/// Waits for the writer to have nothing at all to do.
fn settle(disk: &PersistentStore) {
    drop(
        disk.shared.wait_while(FOREVER, |state| state.busy || state.has_work() || state.needs_maintenance()),
    );
}

/// Reads a blob, which must be either right or absent.
fn reads(disk: &PersistentStore, id: u8) -> bool {
    let mut bytes = vec![1, 2, 3];
    let found = disk.read(&key(id), &mut bytes);
    assert_eq!(bytes, if found { payload(id) } else { Vec::new() });
    found
}

fn held(disk: &PersistentStore) -> Vec<u8> {
    (0..=u8::MAX).filter(|&id| disk.contains(&key(id))).collect()
}
