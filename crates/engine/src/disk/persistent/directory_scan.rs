//! Lists a cache directory, deletes leftovers and expired namespaces, and evicts. Only under the directory's
//! lock.

use std::cmp::Reverse;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::Key;
use super::folder::{self, BLOB, PART};

pub const NAMESPACE_LIFETIME: Duration = Duration::from_secs(14 * 24 * 60 * 60);

pub struct DirectoryScan {
    /// One for each namespace, the caller's own first.
    folders: Vec<PathBuf>,
    blobs: Vec<BlobFile>,
    pub bytes: u64,
}

struct BlobFile {
    folder: usize,
    key: Key,
    bytes: u64,
    used: SystemTime,
}

impl DirectoryScan {
    pub fn take(directory: &Path, own: &Path) -> io::Result<Self> {
        let mut scan = Self { folders: vec![own.to_owned()], blobs: list(own, 0), bytes: 0 };
        let is_recent = |blob: &BlobFile| !blob.used.elapsed().is_ok_and(|idle| idle > NAMESPACE_LIFETIME);
        for entry in fs::read_dir(directory)?.flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            let Some((_, "")) = folder::parse(&name) else { continue };
            if path == own || !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                continue;
            }
            let blobs = list(&path, scan.folders.len());
            if !blobs.is_empty() && !blobs.iter().any(is_recent) {
                folder::remove(&path);
            } else if !blobs.is_empty() {
                scan.folders.push(path);
                scan.blobs.extend(blobs);
            } else if !is_young(&path) {
                folder::remove(&path);
            }
        }
        scan.bytes = scan.blobs.iter().map(|blob| blob.bytes).sum();
        Ok(scan)
    }

    /// Deletes the least recently used blobs, of any namespace, until at most `bytes` are left.
    pub fn shrink_to(&mut self, bytes: u64) {
        self.blobs.sort_unstable_by_key(|blob| Reverse(blob.used));
        while self.bytes > bytes
            && let Some(blob) = self.blobs.pop()
        {
            match fs::remove_file(folder::blob_path(&self.folders[blob.folder], &blob.key)) {
                Err(error) if error.kind() != ErrorKind::NotFound => {}
                _ => self.bytes -= blob.bytes,
            }
        }
    }

    /// After [`shrink_to`](Self::shrink_to), the most recently used come first.
    pub fn own_keys(&self) -> impl DoubleEndedIterator<Item = Key> {
        self.blobs.iter().filter(|blob| blob.folder == 0).map(|blob| blob.key)
    }
}

/// An empty folder named like a namespace may not be riffle's, so it is kept for as long as a namespace would
/// be.
fn is_young(path: &Path) -> bool {
    let changed = fs::metadata(path).and_then(|metadata| metadata.modified());
    !changed.is_ok_and(|time| time.elapsed().is_ok_and(|idle| idle > NAMESPACE_LIFETIME))
}

fn list(path: &Path, folder: usize) -> Vec<BlobFile> {
    let blob = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let (key, extension) = folder::parse(&name)?;
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        if extension == PART {
            // Writers hold the lock, so the process that wrote this partial file was killed.
            drop(fs::remove_file(entry.path()));
        }
        (extension == BLOB).then_some(BlobFile {
            folder,
            key,
            bytes: metadata.len(),
            used: metadata.modified().ok()?,
        })
    };
    fs::read_dir(path).into_iter().flatten().flatten().filter_map(blob).collect()
}
