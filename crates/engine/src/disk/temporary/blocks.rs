//! The file as numbered blocks of one size. A blob may lie in any of them, so no space is lost to fragments.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;

pub const BLOCK_BYTES: usize = 32 << 10;

/// The lowest blocks are taken first, which keeps the file short and most blobs in one piece.
#[derive(Default)]
pub struct BlockAllocator {
    /// Every free block is below `end`.
    free: BTreeSet<u32>,
    end: u32,
}

impl BlockAllocator {
    /// One past the last block in use.
    pub fn end(&self) -> u32 {
        self.end
    }

    pub fn in_use(&self) -> usize {
        self.end as usize - self.free.len()
    }

    pub fn take(&mut self, count: usize) -> Vec<u32> {
        let next = |_| {
            self.free.pop_first().unwrap_or_else(|| {
                self.end += 1;
                self.end - 1
            })
        };
        (0..count).map(next).collect()
    }

    pub fn put_back(&mut self, blocks: &[u32]) {
        self.free.extend(blocks);
        while self.end > 0 && self.free.remove(&(self.end - 1)) {
            self.end -= 1;
        }
    }
}

pub fn write(file: &File, blocks: &[u32], bytes: &[u8]) -> io::Result<()> {
    runs(blocks, bytes.len()).try_for_each(|(offset, run)| write_at(file, &bytes[run], offset))
}

pub fn read(file: &File, blocks: &[u32], bytes: &mut [u8]) -> io::Result<()> {
    runs(blocks, bytes.len()).try_for_each(|(offset, run)| read_at(file, &mut bytes[run], offset))
}

/// For each run of neighbouring blocks, its offset in the file and its range of a blob of `len` bytes.
fn runs(blocks: &[u32], len: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    blocks.chunk_by(|a, b| a + 1 == *b).scan(0, move |at, run| {
        let start = std::mem::replace(at, len.min(*at + run.len() * BLOCK_BYTES));
        Some((u64::from(run[0]) * BLOCK_BYTES as u64, start..*at))
    })
}

#[cfg(unix)]
fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(unix)]
fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

#[cfg(windows)]
fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    let written = std::os::windows::fs::FileExt::seek_write(file, bytes, offset)?;
    if written == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

#[cfg(windows)]
fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    let read = std::os::windows::fs::FileExt::seek_read(file, bytes, offset)?;
    if read == bytes.len() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
