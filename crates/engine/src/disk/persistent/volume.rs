//! The volume under a cache directory: how much of it the cache may take, and the seam at which
//! tests fill it up.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use crate::disk::space::KEPT_FREE;

pub trait Volume: Send {
    fn free_bytes(&self, directory: &Path) -> io::Result<u64>;
    fn write(&self, file: &mut File, bytes: &[u8]) -> io::Result<()>;
}

pub struct FileSystem;

impl Volume for FileSystem {
    fn free_bytes(&self, directory: &Path) -> io::Result<u64> {
        fs4::available_space(directory)
    }

    fn write(&self, file: &mut File, bytes: &[u8]) -> io::Result<()> {
        file.write_all(bytes)
    }
}

/// The most that a cache which now holds `cached` bytes could hold.
pub fn room(free: u64, cached: u64) -> u64 {
    free.saturating_add(cached).saturating_sub(KEPT_FREE)
}

pub fn auto_limit(free: u64, cached: u64) -> u64 {
    crate::disk::space::auto_limit(room(free, cached))
}
