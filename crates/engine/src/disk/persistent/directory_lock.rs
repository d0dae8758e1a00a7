//! The lock on a cache directory, and its running total, which saves listing it before each write.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use super::folder;

/// A process that was stopped while it held the lock must not hang the others.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// A process may change the directory only while it holds this lock.
pub struct DirectoryLock {
    file: File,
    /// `None` if the lock file is new or damaged.
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Never less than the segments' total size, since a write is recorded before it is made.
    pub bytes: u64,
    /// Advances with every change, so a process can tell that another has been at work.
    pub revision: u64,
}

impl DirectoryLock {
    pub fn lock(directory: &Path) -> io::Result<Self> {
        // Created each time, since the user may delete the directory at any moment.
        folder::create(directory)?;
        let mut file = folder::private().read(true).create(true).open(directory.join(folder::LOCK_FILE))?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                    return Err(io::Error::new(
                        ErrorKind::TimedOut,
                        "another process keeps the folder locked",
                    ));
                }
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(1)),
            }
        }
        let mut words = [[0; 8]; 3];
        let is_whole = file.read_exact(words.as_flattened_mut()).is_ok();
        let [bytes, revision, check] = words.map(u64::from_le_bytes);
        let usage = (is_whole && check == !(bytes ^ revision)).then_some(Usage { bytes, revision });
        Ok(Self { file, usage })
    }

    /// Records a change after which the segments total `bytes`.
    pub fn record_usage(&mut self, bytes: u64) -> io::Result<Usage> {
        let revision = self.usage.map_or(0, |usage| usage.revision.wrapping_add(1));
        self.file.rewind()?;
        self.file.write_all([bytes, revision, !(bytes ^ revision)].map(u64::to_le_bytes).as_flattened())?;
        Ok(*self.usage.insert(Usage { bytes, revision }))
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned shares the descriptor.
        drop(self.file.unlock());
    }
}
