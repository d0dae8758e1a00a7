//! The activations of a product, grouped by the matrix of a stack (the expert) that they are multiplied by.

use std::ops::Range;

use crate::buffer::Buffer;

/// Rows that are multiplied by the same matrix of a stack.
#[derive(Clone)]
pub struct Batch {
    pub matrix: usize,
    pub rows: Range<usize>,
}

/// What is multiplied: the listed rows of `x` (or all of them), in batches.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub x: &'a Buffer,
    pub sources: Option<&'a [usize]>,
    pub batches: &'a [Batch],
}

impl Input<'_> {
    pub fn rows(&self) -> usize {
        self.sources.map_or(self.x.rows(), <[usize]>::len)
    }
}
