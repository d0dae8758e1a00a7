//! Lists a cache directory, clears away what nobody will read, and evicts. Only under the ledger.

use std::cmp::Reverse;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::Key;
use super::folder::{self, BLOB, PART};

pub const NAMESPACE_LIFETIME: Duration = Duration::from_secs(14 * 24 * 60 * 60);

pub struct Survey {
    /// The first is the caller's own.
    folders: Vec<PathBuf>,
    blobs: Vec<Blob>,
    pub bytes: u64,
}

struct Blob {
    folder: usize,
    key: Key,
    bytes: u64,
    used: SystemTime,
}

impl Survey {
    pub fn take(directory: &Path, own: &Path) -> io::Result<Self> {
        let mut survey = Self { folders: vec![own.to_owned()], blobs: list(own, 0), bytes: 0 };
        let is_recent = |blob: &Blob| !blob.used.elapsed().is_ok_and(|idle| idle > NAMESPACE_LIFETIME);
        for entry in fs::read_dir(directory)?.flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            let Some((_, "")) = folder::parse(&name) else { continue };
            if path == own || !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                continue;
            }
            let blobs = list(&path, survey.folders.len());
            if !blobs.is_empty() && !blobs.iter().any(is_recent) {
                folder::remove(&path);
            } else if !blobs.is_empty() {
                survey.folders.push(path);
                survey.blobs.extend(blobs);
            } else if !is_young(&path) {
                folder::remove(&path);
            }
        }
        survey.bytes = survey.blobs.iter().map(|blob| blob.bytes).sum();
        Ok(survey)
    }

    /// Deletes the least recently used blobs, whosever they are, until at most `bytes` are left.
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

/// An empty folder with such a name could be anybody's, so it is left for as long as a namespace.
fn is_young(path: &Path) -> bool {
    let changed = fs::metadata(path).and_then(|metadata| metadata.modified());
    !changed.is_ok_and(|time| time.elapsed().is_ok_and(|idle| idle > NAMESPACE_LIFETIME))
}

fn list(path: &Path, folder: usize) -> Vec<Blob> {
    let blob = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let (key, extension) = folder::parse(&name)?;
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        if extension == PART {
            // Writers hold the ledger, so this one's was killed.
            drop(fs::remove_file(entry.path()));
        }
        (extension == BLOB).then_some(Blob {
            folder,
            key,
            bytes: metadata.len(),
            used: metadata.modified().ok()?,
        })
    };
    fs::read_dir(path).into_iter().flatten().flatten().filter_map(blob).collect()
}
