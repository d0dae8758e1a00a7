//! The order in which one thread goes over its weights and rows, so that both stay in the caches.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::Batch;
use super::activations::Form;
use super::kernel::{self, EXPANDING_TILES, Tile};
use super::layout::{MAX_PIECE_BYTES, PANEL, SPAN, panel_bytes, piece_columns};
use super::matrix::{Matrix, Weights};
use super::pack::pack;
use crate::buffer::SharedRows;
use crate::isa::{Instructions, vectorized};
use crate::simd::{LANES, LINE, Simd, prefetch};

/// Room for a piece that is packed on the way, and for its expanded copy.
pub const SCRATCH_BYTES: usize = 2 * MAX_PIECE_BYTES;
/// How far ahead of a single pass the weights are asked for.
const PREFETCH_BYTES: usize = 8192;

/// Rows whose activations and outputs for a piece of every panel stay in L2.
const BLOCK_ROWS: usize = 128;

/// Some panels of one matrix, times one batch.
pub struct Task<'a> {
    pub instructions: Instructions,
    pub matrix: &'a Matrix,
    pub panels: Range<usize>,
    pub batch: &'a Batch,
    pub activations: &'a [f32],
    /// In all batches together.
    pub rows: usize,
    pub out: SharedRows<'a>,
    pub add: bool,
}

/// Some columns of one panel, and the rows that meet them.
struct Piece<'a> {
    panel: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    packed: &'a [u8],
    expanded: Option<&'a [u8]>,
    /// From `packed` to the weights that come next.
    next: usize,
}

impl Task<'_> {
    pub fn run(&self, scratch: &mut [f32]) {
        vectorized!(self.instructions, s => self.run_with(s, cast_slice_mut(scratch)));
    }

    #[inline(always)]
    fn run_with<S: Simd>(&self, s: S, scratch: &mut [u8]) {
        let (rows, form) = (&self.batch.rows, Form::of(self.matrix.dtype, S::DOT));
        assert!(rows.end <= self.rows && form.len(self.rows, self.matrix.columns) <= self.activations.len());
        let size = match self.matrix.weights {
            Weights::Packed(_) => {
                rows.len().div_ceil(rows.len().div_ceil(BLOCK_ROWS)).next_multiple_of(S::TILE_ROWS)
            }
            // Packing again costs more than missing the cache.
            Weights::Mapped(_) => rows.len(),
        };
        for first in rows.clone().step_by(size) {
            self.run_block(s, first..rows.end.min(first + size), scratch);
        }
    }

    /// With one tile of rows, the weights are streamed. With more, they go a piece at a time: the piece
    /// stays in L1 for all the tiles, and its columns of activations in L2 for all the panels.
    #[inline(always)]
    fn run_block<S: Simd>(&self, s: S, rows: Range<usize>, scratch: &mut [u8]) {
        let Matrix { dtype, columns, .. } = *self.matrix;
        let panel_size = panel_bytes(dtype, columns);
        let streamed = rows.len() <= S::TILE_ROWS && matches!(self.matrix.weights, Weights::Packed(_));
        let expanded =
            kernel::expanded_columns::<S>(dtype).filter(|_| rows.len() >= EXPANDING_TILES * S::TILE_ROWS);
        let width = if streamed { columns } else { expanded.unwrap_or(piece_columns(dtype)) };
        let (packing, expansion) = scratch.split_at_mut(MAX_PIECE_BYTES);

        for start in (0..columns).step_by(width) {
            let end = columns.min(start + width);
            let (skipped, size) = (panel_bytes(dtype, start), panel_bytes(dtype, end - start));
            for panel in self.panels.clone() {
                let packed = match &self.matrix.weights {
                    Weights::Packed(packed) => {
                        let index = self.batch.matrix * self.matrix.panels() + panel;
                        &packed[index * panel_size + skipped..][..size]
                    }
                    Weights::Mapped(stack) => {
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
        let (tiles, record_len) = (rows.len().div_ceil(S::TILE_ROWS), Form::of(dtype, S::DOT).record_len());
        // The tiles share the work of asking for whatever comes next.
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
                add: self.add || piece.columns.start > 0,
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
