//! Lists a cache directory, deletes leftovers, files of other formats and expired namespaces, and evicts. Only
//! under the directory's lock.

use std::cmp::Reverse;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Key;
use super::folder::{self, PART, SEGMENT};
use super::segment::{self, Contents};

pub const NAMESPACE_LIFETIME: Duration = Duration::from_secs(14 * 24 * 60 * 60);

pub struct DirectoryScan {
    /// One for each namespace, the caller's own first.
    folders: Vec<PathBuf>,
    segments: Vec<SegmentFile>,
    pub bytes: u64,
    /// An error for each of the caller's own segments that was deleted or trimmed as damaged.
    pub damage: Vec<io::Error>,
}

struct SegmentFile {
    folder: usize,
    name: Arc<Key>,
    /// Empty in another's namespace.
    keys: Vec<Key>,
    bytes: u64,
    used: SystemTime,
}

impl DirectoryScan {
    pub fn take(directory: &Path, own: &[u8; 32]) -> io::Result<Self> {
        let (path, mut damage) = (directory.join(hex::encode(own)), Vec::new());
        let segments = list(&path, own, 0, &mut damage);
        let mut scan = Self { folders: vec![path], segments, bytes: 0, damage };
        let is_recent = |file: &SegmentFile| !file.used.elapsed().is_ok_and(|idle| idle > NAMESPACE_LIFETIME);
        for entry in fs::read_dir(directory)?.flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            let Some((namespace, "")) = folder::parse(&name) else { continue };
            if namespace == *own || !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                continue;
            }
            let segments = list(&path, &namespace, scan.folders.len(), &mut Vec::new());
            if segments.iter().any(is_recent) {
                scan.folders.push(path);
                scan.segments.extend(segments);
            } else if !segments.is_empty() || !is_young(&path) {
                folder::remove(&path);
            }
        }
        scan.bytes = scan.segments.iter().map(|file| file.bytes).sum();
        Ok(scan)
    }

    /// Deletes the least recently used segments, of any namespace, until at most `bytes` are left.
    pub fn shrink_to(&mut self, bytes: u64) {
        self.segments.sort_unstable_by_key(|file| Reverse(file.used));
        while self.bytes > bytes
            && let Some(file) = self.segments.pop()
        {
            match fs::remove_file(folder::segment_path(&self.folders[file.folder], &file.name)) {
                Err(error) if error.kind() != ErrorKind::NotFound => {}
                _ => self.bytes -= file.bytes,
            }
        }
    }

    /// Each blob's key and segment. After [`shrink_to`](Self::shrink_to), the most recently used come first.
    pub fn own_blobs(&self) -> impl DoubleEndedIterator<Item = (Key, &Arc<Key>)> {
        self.segments.iter().flat_map(|file| file.keys.iter().map(|&key| (key, &file.name)))
    }

    pub fn own_segment_bytes(&self) -> impl Iterator<Item = (Key, u64)> {
        self.segments.iter().filter(|file| file.folder == 0).map(|file| (*file.name, file.bytes))
    }
}

/// An empty folder named like a namespace may not be riffle's, so it is kept for as long as a namespace would
/// be.
fn is_young(path: &Path) -> bool {
    let changed = fs::metadata(path).and_then(|metadata| metadata.modified());
    !changed.is_ok_and(|time| time.elapsed().is_ok_and(|idle| idle > NAMESPACE_LIFETIME))
}

/// Writers hold the lock, so whatever is half written was left by a kill or a power cut.
fn list(path: &Path, namespace: &[u8; 32], folder: usize, damage: &mut Vec<io::Error>) -> Vec<SegmentFile> {
    let segment = |entry: fs::DirEntry| {
        let (file_name, path) = (entry.file_name(), entry.path());
        let (name, extension @ (SEGMENT | PART)) = folder::parse(&file_name)? else { return None };
        // On Windows, an entry's own metadata can lag behind an append.
        let metadata = fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_file)?;
        if extension == PART {
            drop(fs::remove_file(path));
            return None;
        }
        let (mut keys, mut bytes, used) = (Vec::new(), metadata.len(), metadata.modified().ok()?);
        match segment::list(&path, namespace, &name) {
            Ok(contents) => {
                if (contents.is_torn || bytes > contents.end) && trim(&path, &contents, used).is_ok() {
                    bytes = contents.end;
                    damage.extend(contents.is_torn.then(|| segment::damaged(&path)));
                }
                if folder == 0 {
                    keys = contents.keys;
                }
            }
            Err(error) if error.kind() == ErrorKind::InvalidData && fs::remove_file(&path).is_ok() => {
                damage.push(error);
                return None;
            }
            // A file that cannot be read or deleted still takes room.
            Err(_) => {}
        }
        Some(SegmentFile { folder, name: Arc::new(name), keys, bytes, used })
    };
    fs::read_dir(path).into_iter().flatten().flatten().filter_map(segment).collect()
}

fn trim(path: &Path, contents: &Contents, used: SystemTime) -> io::Result<()> {
    let mut file = folder::private().open(path)?;
    segment::trim(&mut file, contents)?;
    file.set_modified(used)
}
