//! Which pages, or which slots, are free.

/// Hands out the latest number returned, else the lowest: memory that was never touched costs nothing.
pub struct Pool {
    free: Vec<u32>,
    size: usize,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self { free: (0..size as u32).rev().collect(), size }
    }

    pub fn take(&mut self) -> Option<u32> {
        self.free.pop()
    }

    /// Takes all of `count` or none.
    pub fn take_many(&mut self, count: usize) -> Option<impl Iterator<Item = u32>> {
        let rest = self.free.len().checked_sub(count)?;
        Some(self.free.drain(rest..).rev())
    }

    /// They will be handed out again in the order given, which keeps neighbours together.
    pub fn put_back(&mut self, numbers: impl DoubleEndedIterator<Item = u32>) {
        self.free.extend(numbers.rev());
    }

    pub fn is_all_free(&self) -> bool {
        self.free.len() == self.size
    }
}
