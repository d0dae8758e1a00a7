//! Zeroed, line-aligned memory on huge pages, which becomes resident only where it is touched.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, LazyLock};

use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};
use riffle_ops::{Error, Result};

use crate::simd::LINE;

/// Allocations share mappings of this size, so that small ones share huge pages.
const CHUNK: usize = 128 << 20;
/// What a range may make resident beyond its ends: the rest of its pages, and a file's readahead.
const FRINGE: usize = 128 << 10;

/// Touching one byte of a chunk can make this much of it resident.
static HUGE_PAGE: LazyLock<usize> = LazyLock::new(|| {
    let size = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
    size.ok().and_then(|size| size.trim().parse().ok()).filter(|&size| size <= CHUNK).unwrap_or(2 << 20)
});

/// A mapping lives until the last allocation in it is dropped. Nothing is reused.
#[derive(Default)]
pub struct Arena {
    chunk: Option<Arc<MmapRaw>>,
    used: usize,
    /// The footprint of all but the current chunk.
    earlier: usize,
}

impl Arena {
    pub fn allocate<T: Pod>(&mut self, len: usize) -> Result<Memory<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let (mapping, start) = match &self.chunk {
            _ if bytes > CHUNK / 2 => return self.allocate_apart(len),
            Some(chunk) if bytes <= CHUNK - self.used => (chunk.clone(), self.used),
            _ => {
                let chunk = map(CHUNK)?;
                self.earlier = self.footprint();
                (self.chunk.insert(chunk).clone(), 0)
            }
        };
        self.used = (start + bytes).next_multiple_of(LINE);
        Ok(Memory { mapping, start, len, of: PhantomData })
    }

    /// In a mapping of its own, so that the footprint grows in step with `len`.
    pub fn allocate_apart<T: Pod>(&mut self, len: usize) -> Result<Memory<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let mapping = map(bytes)?;
        self.count(bytes);
        Ok(Memory { mapping, start: 0, len, of: PhantomData })
    }

    /// Adds a range of memory that lies elsewhere to the footprint.
    pub fn count(&mut self, bytes: usize) {
        self.earlier += bytes + FRINGE;
    }

    /// The most that all allocations so far can make resident.
    pub fn footprint(&self) -> usize {
        self.earlier + self.chunk.as_ref().map_or(0, |_| CHUNK.min(self.used + *HUGE_PAGE))
    }

    /// Replaces scratch memory that is shorter than `len`.
    pub fn grow<T: Pod>(&mut self, scratch: &mut Memory<T>, len: usize) -> Result<()> {
        if scratch.len < len {
            *scratch = self.allocate(len)?;
        }
        Ok(())
    }
}

fn map(bytes: usize) -> Result<Arc<MmapRaw>> {
    let mapping = MmapOptions::new().len(bytes).no_reserve_swap().map_anon();
    let mapping = mapping.map_err(|cause| Error::Allocation { bytes, cause })?;
    // Without huge pages everything still works, a little more slowly.
    #[cfg(target_os = "linux")]
    let _ = mapping.advise(memmap2::Advice::HugePage);
    Ok(Arc::new(mapping.into()))
}

pub struct Memory<T> {
    mapping: Arc<MmapRaw>,
    start: usize,
    len: usize,
    of: PhantomData<T>,
}

impl<T: Pod> Deref for Memory<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the arena gave this aligned range of the mapping to `self` alone, and any bits are a `T`.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().add(self.start).cast(), self.len) }
    }
}

impl<T: Pod> DerefMut for Memory<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.as_mut_ptr().add(self.start).cast(), self.len) }
    }
}

/// A slice that the tasks of one job write to, each in its own places.
#[derive(Clone, Copy)]
pub struct SharedSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it stands for a `&mut [T]` whose parts go to different threads.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T> SharedSlice<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// A pointer to a range that is checked to lie within the slice.
    #[inline]
    pub fn pointer(&self, range: Range<usize>) -> *mut T {
        assert!(range.start <= range.end && range.end <= self.len);
        self.start.wrapping_add(range.start)
    }

    /// # Safety
    /// Nothing else may use these elements while the result lives.
    #[inline]
    pub unsafe fn part(&self, start: usize, len: usize) -> &'a mut [T] {
        // SAFETY: the range is checked, and the caller keeps it exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(start..start + len), len) }
    }
}
