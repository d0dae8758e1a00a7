//! A free list of KV pages, or of state slots.

/// Hands out the latest number returned, else the lowest: memory that was never touched costs nothing.
pub struct FreeList {
    free: Vec<u32>,
    size: usize,
}

impl FreeList {
    pub fn new(size: usize) -> Self {
        Self { free: (0..size as u32).rev().collect(), size }
    }

    pub fn take(&mut self) -> Option<u32> {
        self.free.pop()
    }

    pub fn put_back(&mut self, number: u32) {
        self.free.push(number);
    }

    pub fn free_count(&self) -> usize {
        self.free.len()
    }

    pub fn is_all_free(&self) -> bool {
        self.free.len() == self.size
    }
}
