//! Blobs in one file that has no name, so that no other user can open it, and the system frees it however the
//! process ends. The `index` of its `blocks` is in memory alone. All the models of a process share the file
//! and its limit, each through a `partition` of its own.

mod blocks;
mod index;
mod partition;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::persistent;
use super::store::Disk;
use crate::disk::space::{KEPT_FREE, auto_limit, too_full};
use blocks::BLOCK_BYTES;
use index::BlobIndex;
use partition::Partition;

/// On a volume too small to spare `KEPT_FREE`, one part in this many is kept free.
const SMALL_VOLUME_PARTS: u64 = 10;

pub struct TemporaryFile {
    file: File,
    limit: u64,
    kept_free: u64,
    free_bytes: Box<dyn Fn() -> io::Result<u64> + Send + Sync>,
    /// No file is touched under this lock.
    index: Mutex<BlobIndex>,
    changed: Condvar,
    /// Held while the file is written or truncated.
    writing: Mutex<()>,
}

impl TemporaryFile {
    /// With no `max_bytes`, the limit follows from the volume's free space, and a volume in RAM is refused.
    pub fn create(directory: &Path, max_bytes: Option<u64>) -> io::Result<Arc<Self>> {
        persistent::create_folder(directory)?;
        let file = tempfile::tempfile_in(directory)?;
        #[cfg(unix)]
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        #[cfg(target_os = "linux")]
        if max_bytes.is_none() && is_in_ram(&file)? {
            return Err(io::Error::other("it is in RAM, not on a disk; choose another with --cache-dir"));
        }
        let kept_free = KEPT_FREE.min(fs4::total_space(directory)? / SMALL_VOLUME_PARTS);
        let directory = std::path::absolute(directory)?;
        // The user may delete the directory at any moment.
        let free_bytes = move || {
            fs4::available_space(directory.ancestors().find(|path| path.exists()).unwrap_or(&directory))
        };
        Self::on(file, max_bytes, kept_free, Box::new(free_bytes))
    }

    fn on(
        file: File,
        max_bytes: Option<u64>,
        kept_free: u64,
        free_bytes: Box<dyn Fn() -> io::Result<u64> + Send + Sync>,
    ) -> io::Result<Arc<Self>> {
        let room = free_bytes()?.saturating_sub(kept_free);
        let limit = max_bytes.unwrap_or_else(|| auto_limit(room));
        if limit == 0 {
            return Err(too_full(kept_free));
        }
        let (index, changed, writing) = Default::default();
        Ok(Arc::new(Self { file, limit, kept_free, free_bytes, index, changed, writing }))
    }

    /// A store for one model, which never sees another's blobs. `max_entries` bounds the memory of its index.
    pub fn disk(self: &Arc<Self>, max_entries: usize) -> io::Result<Disk> {
        Partition::open(Arc::clone(self), max_entries).map(Disk::new)
    }

    /// Makes room for a blob of the partition `owner`, and writes it. Returns the blob's blocks.
    fn write(&self, owner: u64, bytes: &[u8]) -> io::Result<Vec<u32>> {
        let _guard = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        let length = self.file.metadata()?.len();
        let room = (self.free_bytes)()?.saturating_add(length).saturating_sub(self.kept_free).min(self.limit);
        let room = u32::try_from(room / BLOCK_BYTES as u64).unwrap_or(u32::MAX);
        let taken = self.lock().allocate(owner, bytes.len().div_ceil(BLOCK_BYTES), room);
        let taken = taken.ok_or_else(|| too_full(self.kept_free))?;
        match self.truncate().and_then(|()| blocks::write(&self.file, &taken, bytes)) {
            Ok(()) => Ok(taken),
            Err(error) => {
                self.lock().blocks.put_back(&taken);
                Err(error)
            }
        }
    }

    /// Gives the volume back the free blocks at the end of the file. Only while `writing` is held.
    fn truncate(&self) -> io::Result<()> {
        let end = self.lock().blocks.end() as u64 * BLOCK_BYTES as u64;
        if self.file.metadata()?.len() > end { self.file.set_len(end) } else { Ok(()) }
    }

    fn lock(&self) -> MutexGuard<'_, BlobIndex> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while(
        &self,
        timeout: Duration,
        waiting: impl FnMut(&mut BlobIndex) -> bool,
    ) -> MutexGuard<'_, BlobIndex> {
        self.changed
            .wait_timeout_while(self.lock(), timeout, waiting)
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }
}

/// On a volume in RAM, the cache would take the very memory that releasing a model is meant to free.
#[cfg(target_os = "linux")]
fn is_in_ram(file: &File) -> io::Result<bool> {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    Ok(matches!(rustix::fs::fstatfs(file)?.f_type as u32, TMPFS | RAMFS))
}
