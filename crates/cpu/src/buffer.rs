//! Rows of activations.

use riffle_ops::Result;

use crate::memory::{Arena, Memory, SharedSlice};
use crate::panel::PANEL;
use crate::pool::ThreadPool;
use crate::simd::LANES;

/// Less work than this many values is not worth another thread.
const TASK_VALUES: usize = 4096;

pub struct Buffer {
    values: Memory<f32>,
    rows: usize,
    width: usize,
    stride: usize,
}

impl Buffer {
    pub(crate) fn new(arena: &mut Arena, max_rows: usize, width: usize) -> Result<Self> {
        // Products write whole panels. An odd number of lines spreads a column over all cache sets.
        let stride = width.next_multiple_of(PANEL) + LANES;
        Ok(Self { values: arena.allocate(max_rows.saturating_mul(stride))?, rows: 0, width, stride })
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn width(&self) -> usize {
        self.width
    }

    pub(crate) fn set_rows(&mut self, rows: usize) {
        assert!(rows * self.stride <= self.values.len(), "{rows} rows do not fit the buffer");
        self.rows = rows;
    }

    #[inline]
    pub(crate) fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.stride..][..self.width]
    }

    pub(crate) fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.stride..][..self.width]
    }

    pub(crate) fn shared(&mut self) -> SharedRows<'_> {
        SharedRows {
            values: SharedSlice::new(&mut self.values[..self.rows * self.stride]),
            stride: self.stride,
        }
    }

    /// Gives the buffer this many rows, and calls `work(index, row)` for each on the pool.
    pub(crate) fn fill(
        &mut self,
        pool: &mut ThreadPool,
        rows: usize,
        work: impl Fn(usize, &mut [f32]) + Sync,
    ) {
        self.set_rows(rows);
        let (width, out) = (self.width, self.shared());
        for_rows(pool, rows, width, |row, _| {
            // SAFETY: each row is visited once.
            work(row, unsafe { out.part(row, 0, width) });
        });
    }
}

/// Calls `work(row, scratch)` for each row, in tasks of a useful size.
pub(crate) fn for_rows(
    pool: &mut ThreadPool,
    rows: usize,
    width: usize,
    work: impl Fn(usize, &mut [f32]) + Sync,
) {
    let batch = TASK_VALUES.div_ceil(width).max(rows / (8 * pool.threads()));
    pool.run(rows.div_ceil(batch), |task, scratch| {
        (task * batch..rows.min((task + 1) * batch)).for_each(|row| work(row, scratch))
    });
}

#[derive(Clone, Copy)]
pub(crate) struct SharedRows<'a> {
    pub values: SharedSlice<'a, f32>,
    pub stride: usize,
}

impl<'a> SharedRows<'a> {
    /// # Safety
    /// Nothing else may use these columns of the row while the result lives.
    #[inline]
    pub unsafe fn part(&self, row: usize, column: usize, len: usize) -> &'a mut [f32] {
        // SAFETY: the caller's promise.
        unsafe { self.values.part(row * self.stride + column, len) }
    }
}
