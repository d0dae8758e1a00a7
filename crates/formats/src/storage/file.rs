//! A file that is mapped, and whether it still holds what it held when it was opened.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::{Error, Result};

/// The file is held open, so it stays the same file after its path is deleted or renamed over.
#[derive(Debug)]
pub struct MappedFile {
    path: PathBuf,
    pub(super) file: File,
    opened: Metadata,
    /// The latest metadata that showed no write. `None` once a write has been seen.
    trusted: Mutex<Option<Metadata>>,
    /// A hash of some of the contents, computed at the first check so that listing models reads only headers.
    #[cfg(unix)]
    sample: std::sync::OnceLock<Option<u64>>,
    /// Reading the mapping has faulted, and the mapping holds zeros now.
    pub(super) has_faulted: AtomicBool,
}

impl MappedFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        // Windows may date a write only when its handle closes, but can refuse writers altogether.
        #[cfg(windows)]
        {
            const FILE_SHARE_READ_AND_DELETE: u32 = 0x1 | 0x4;
            std::os::windows::fs::OpenOptionsExt::share_mode(&mut options, FILE_SHARE_READ_AND_DELETE);
        }
        let file = options.read(true).open(path)?;
        let opened = file.metadata()?;
        let trusted = Mutex::new(Some(opened.clone()));
        Ok(Self {
            path: path.into(),
            file,
            opened,
            trusted,
            #[cfg(unix)]
            sample: Default::default(),
            has_faulted: AtomicBool::new(false),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The metadata from before any of the file was read.
    pub fn metadata(&self) -> &Metadata {
        &self.opened
    }

    /// Passes if all that has been read from the mapping so far was the file as opened: the system dates a
    /// write before the bytes show. After one failure, every check fails. A pass mostly takes one `fstat`.
    pub fn check_unchanged(&self) -> Result<()> {
        let mut trusted = self.trusted.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.file.metadata().map_err(|cause| Error::io(&self.path, cause));
        let then = trusted.take();
        let now = now?;
        if then.is_none_or(|then| self.may_be_written(&then, &now)) {
            return Err(Error::file(&self.path, "the file has changed since it was opened"));
        }
        *trusted = Some(now);
        if self.has_faulted.load(Ordering::SeqCst) {
            return Err(Error::file(&self.path, "part of the file could not be read"));
        }
        Ok(())
    }

    fn may_be_written(&self, then: &Metadata, now: &Metadata) -> bool {
        let is_written = now.len() != then.len() || now.modified().ok() != then.modified().ok();
        #[cfg(unix)]
        let is_written = is_written || self.has_other_contents(then, now);
        is_written
    }

    /// `cp -p` can leave the size and the modification time as they were, but not the change time. That
    /// also moves with a link, a rename and new attributes, so only the contents can tell.
    #[cfg(unix)]
    fn has_other_contents(&self, then: &Metadata, now: &Metadata) -> bool {
        use std::os::unix::fs::MetadataExt;
        if (now.ctime(), now.ctime_nsec()) == (then.ctime(), then.ctime_nsec()) {
            return self.sample.get_or_init(|| self.hash_sample()).is_none();
        }
        super::writers::has_writer(&self.file) == Some(true) || self.sample.get() != Some(&self.hash_sample())
    }

    /// A hash of blocks spread from the file's start to its end. The blocks cover all of a small file.
    #[cfg(unix)]
    fn hash_sample(&self) -> Option<u64> {
        use std::hash::{DefaultHasher, Hasher};
        use std::os::unix::fs::FileExt;
        const BLOCKS: u64 = 256;
        let (mut hash, mut block, size) = (DefaultHasher::new(), [0; 4096], self.opened.len());
        let length = size.min(block.len() as u64);
        let block = &mut block[..length as usize];
        for index in 0..BLOCKS {
            self.file.read_exact_at(block, (size - length) * index / (BLOCKS - 1)).ok()?;
            hash.write(block);
        }
        Some(hash.finish())
    }
}
