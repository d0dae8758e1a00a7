//! The order in which one thread goes over its weights and rows, so that both stay in the CPU's caches.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::activations::ActivationFormat;
use super::batch::Batch;
use super::kernel::{self, EXPANDING_TILES, Tile};
use super::layout::{MAX_PIECE_BYTES, SPAN, panel_bytes, piece_columns};
use super::matrix::{Matrix, WeightStorage};
use super::pack::pack;
use crate::buffer::SharedRows;
use crate::isa::{Instructions, vectorized};
use crate::panel::PANEL;
use crate::simd::{LANES, LINE, Math, Simd, prefetch};

/// A task is at most this many panels, and fewer where threads would otherwise go short.
pub const TASK_PANELS: usize = 8;
/// Room for a piece that is packed on the way, and for its expanded copy.
const PIECES_LEN: usize = 2 * MAX_PIECE_BYTES / size_of::<f32>();
/// How far ahead the weights are prefetched when they are streamed.
const PREFETCH_BYTES: usize = 8192;

/// Rows whose activations and outputs for a piece of every panel stay in L2.
pub const BLOCK_ROWS: usize = 128;

const TASK_COLUMNS: usize = TASK_PANELS * PANEL;

/// A matrix's row factors apply to the product alone, so the values that the product is added to wait in the
/// scratch.
pub fn scratch_len(matrix: &Matrix) -> usize {
    PIECES_LEN + matrix.factors.as_ref().map_or(0, |_| BLOCK_ROWS * TASK_COLUMNS)
}

/// Some panels of one matrix, times one batch.
pub struct Task<'a> {
    pub instructions: Instructions,
    pub matrix: &'a Matrix,
    pub panels: Range<usize>,
    pub batch: &'a Batch,
    pub activations: &'a [f32],
    /// The rows of all batches together.
    pub rows: usize,
    pub out: SharedRows<'a>,
    pub add: bool,
}

/// Some columns of one panel, and the rows that they are multiplied by.
struct Piece<'a> {
    panel: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    packed: &'a [u8],
    expanded: Option<&'a [u8]>,
    /// The offset from `packed` to the weights to prefetch.
    next: usize,
}

impl<'a> Task<'a> {
    pub fn run(&self, scratch: &mut [f32]) {
        vectorized!(self.instructions, s => self.run_with(s, scratch));
    }

    #[inline(always)]
    fn run_with<S: Simd>(&self, s: S, scratch: &mut [f32]) {
        let (rows, format) = (&self.batch.rows, ActivationFormat::of(self.matrix.dtype, S::DOT));
        assert!(
            rows.end <= self.rows && format.len(self.rows, self.matrix.columns) <= self.activations.len()
        );
        let size = match (&self.matrix.weights, &self.matrix.factors) {
            // Packing again costs more than missing the cache.
            (WeightStorage::Mapped(_), None) => rows.len(),
            _ => rows.len().div_ceil(rows.len().div_ceil(BLOCK_ROWS)).next_multiple_of(S::TILE_ROWS),
        };
        let (pieces, addends) = scratch.split_at_mut(PIECES_LEN);
        for first in rows.clone().step_by(size) {
            let block = first..rows.end.min(first + size);
            if self.add && self.matrix.factors.is_some() {
                for (row, addends) in block.clone().zip(addends.chunks_mut(TASK_COLUMNS)) {
                    // SAFETY: no other task has these panels of this batch.
                    let out = unsafe { self.outputs(row) };
                    addends[..out.len()].copy_from_slice(out);
                }
            }
            self.run_block(s, block.clone(), cast_slice_mut(pieces));
            if let Some(factors) = &self.matrix.factors {
                let factors = &factors[self.batch.matrix * self.matrix.rows + self.panels.start * PANEL..];
                self.apply_factors(s, factors, block, addends);
            }
        }
    }

    /// # Safety
    /// As for [`SharedRows::part`].
    #[inline(always)]
    unsafe fn outputs(&self, row: usize) -> &'a mut [f32] {
        let first = self.panels.start * PANEL;
        // SAFETY: the caller's promise.
        unsafe { self.out.part(row, first, self.matrix.rows.min(self.panels.end * PANEL) - first) }
    }

    #[inline(always)]
    fn apply_factors<S: Simd>(&self, s: S, factors: &[f32], rows: Range<usize>, addends: &[f32]) {
        for (row, addends) in rows.zip(addends.chunks(TASK_COLUMNS)) {
            // SAFETY: no other task has these panels of this batch.
            let out = unsafe { self.outputs(row) };
            for at in (0..out.len()).step_by(LANES) {
                let addend = if self.add { s.read(addends, at) } else { s.zero() };
                s.write(out, at, s.mul_add(s.read(out, at), s.read(factors, at), addend));
            }
        }
    }

    /// With one tile of rows, the weights are streamed. With more, they go a piece at a time: the piece
    /// stays in L1 for all the tiles, and its columns of activations in L2 for all the panels.
    #[inline(always)]
    fn run_block<S: Simd>(&self, s: S, rows: Range<usize>, scratch: &mut [u8]) {
        let Matrix { dtype, columns, .. } = *self.matrix;
        let panel_size = panel_bytes(dtype, columns);
        let streamed = rows.len() <= S::TILE_ROWS && self.matrix.is_packed();
        let expanded =
            kernel::expanded_columns::<S>(dtype).filter(|_| rows.len() >= EXPANDING_TILES * S::TILE_ROWS);
        let width = if streamed { columns } else { expanded.unwrap_or(piece_columns(dtype)) };
        let (packing, expansion) = scratch.split_at_mut(MAX_PIECE_BYTES);

        for start in (0..columns).step_by(width) {
            let end = columns.min(start + width);
            let (skipped, size) = (panel_bytes(dtype, start), panel_bytes(dtype, end - start));
            for panel in self.panels.clone() {
                let packed = match &self.matrix.weights {
                    WeightStorage::Packed(packed) => {
                        let index = self.batch.matrix * self.matrix.panels() + panel;
                        &packed[index * panel_size + skipped..][..size]
                    }
                    WeightStorage::Mapped(stack) => {
                        pack(
                            self.instructions,
                            &stack[self.batch.matrix],
                            panel,
                            start..end,
                            &mut packing[..size],
                        );
                        &packing[..size]
                    }
                };
                let expanded = expanded.map(|_| {
                    kernel::expand(s, dtype, packed, expansion);
                    &*expansion
                });
                let next = match (streamed, panel + 1 == self.panels.end, end < columns) {
                    (true, ..) => PREFETCH_BYTES,
                    (false, true, true) => size.wrapping_sub((self.panels.len() - 1) * panel_size),
                    (false, true, false) => size,
                    (false, false, _) => panel_size,
                };
                self.multiply(
                    s,
                    &Piece { panel, rows: rows.clone(), columns: start..end, packed, expanded, next },
                );
            }
        }
    }

    #[inline(always)]
    fn multiply<S: Simd>(&self, s: S, piece: &Piece) {
        let (dtype, rows, stride) = (self.matrix.dtype, &piece.rows, self.out.stride);
        let (tiles, record_len) =
            (rows.len().div_ceil(S::TILE_ROWS), ActivationFormat::of(dtype, S::DOT).record_len());
        // The tiles share the work of prefetching the next piece.
        let ahead_step = LINE.div_ceil(tiles);
        let mut row = rows.start;
        for index in 0..tiles {
            let left = rows.end - row;
            let evened = index + 2 == tiles && piece.expanded.is_none();
            let count = if evened { left.div_ceil(2) } else { left.min(S::TILE_ROWS) };
            let expanded = piece.expanded.filter(|_| count == S::TILE_ROWS);
            let first = row * stride + piece.panel * PANEL;
            let tile = Tile {
                weights: expanded.unwrap_or(piece.packed).as_ptr(),
                columns: piece.columns.len(),
                x: self.activations[(piece.columns.start / SPAN * self.rows + row) * record_len..].as_ptr(),
                span_stride: self.rows * record_len,
                out: self.out.values.pointer(first..first + (count - 1) * stride + PANEL),
                out_stride: stride,
                add: self.add && self.matrix.factors.is_none() || piece.columns.start > 0,
                ahead: (piece.packed.as_ptr())
                    .wrapping_add(piece.next)
                    .wrapping_add(index * (piece.packed.len() / LINE) * ahead_step),
                ahead_step,
            };
            for later in count..left.min(count + S::TILE_ROWS) {
                for column in (0..PANEL).step_by(LANES) {
                    prefetch(tile.out.wrapping_add(later * stride + column));
                }
            }
            // SAFETY: the three ranges were checked, and no other task has this panel of this batch.
            unsafe {
                match expanded {
                    Some(_) => kernel::multiply_expanded(s, dtype, &tile),
                    None => kernel::multiply(s, dtype, count, &tile),
                }
            }
            row += count;
        }
    }
}
