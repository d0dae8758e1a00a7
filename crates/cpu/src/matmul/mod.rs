//! Matrix products: activations are prepared once, then panels of weights are shared out as tasks.

mod activations;
mod experts;
mod kernel;
mod layout;
mod matrix;
mod pack;

use std::ops::Range;

use bytemuck::cast_slice_mut;
use riffle_ops::Result;

use crate::Cpu;
use crate::buffer::{Buffer, SharedRows};
use crate::isa::{Instructions, vectorized};
use crate::simd::{LINE, Simd};
use activations::Form;
pub use experts::ExpertScratch;
use kernel::Tile;
pub use layout::PANEL;
use layout::{MAX_PIECE_BYTES, SPAN, panel_bytes, piece_columns};
pub use matrix::Matrix;
use matrix::Weights;

/// How far ahead of a single pass the weights are asked for. Tuned on Zen 5.
const PREFETCH_BYTES: usize = 8192;
/// A task is at most this many panels, and fewer where threads would otherwise go short.
const TASK_PANELS: usize = 8;
/// The products of a call that can share a job.
const JOB_PRODUCTS: usize = 4;

/// Rows that meet the same matrix of a stack.
#[derive(Clone)]
struct Batch {
    matrix: usize,
    rows: Range<usize>,
}

/// What is multiplied: the listed rows of `x` (or all of them), in batches.
#[derive(Clone, Copy)]
struct Input<'a> {
    x: &'a Buffer,
    sources: Option<&'a [usize]>,
    batches: &'a [Batch],
}

impl Cpu {
    /// Makes room for the products of a matrix with this many rows.
    pub(crate) fn reserve_for(&mut self, matrix: &Matrix, rows: usize) -> Result<()> {
        self.pool.reserve(MAX_PIECE_BYTES / size_of::<f32>(), &mut self.arena)?;
        self.arena.grow(&mut self.activations, Form::of(matrix.dtype).len(rows, matrix.columns))
    }

    pub(crate) fn multiply(&mut self, x: &Buffer, products: &mut [(&Matrix, &mut Buffer)], add: bool) {
        let batches = &[Batch { matrix: 0, rows: 0..x.rows() }];
        self.multiply_batches(Input { x, sources: None, batches }, products, add);
    }

    fn multiply_batches(&mut self, input: Input, products: &mut [(&Matrix, &mut Buffer)], add: bool) {
        let rows = input.sources.map_or(input.x.rows(), <[usize]>::len);
        for products in products.chunks_mut(JOB_PRODUCTS) {
            let mut waiting = [None; JOB_PRODUCTS];
            for ((matrix, out), slot) in products.iter_mut().zip(&mut waiting) {
                assert!(matrix.columns == input.x.width() && matrix.rows == out.width());
                assert!(!add || out.rows() == rows);
                out.set_rows(rows);
                *slot = (rows > 0).then_some((*matrix, out.shared()));
            }
            while let Some((first, _)) = waiting.iter().flatten().next() {
                let form = Form::of(first.dtype);
                let alike =
                    waiting.each_mut().map(|slot| slot.take_if(|(matrix, _)| Form::of(matrix.dtype) == form));
                activations::prepare(self, form, input.x, input.sources);
                self.run_job(input.batches, &alike, rows, add);
            }
        }
    }

    fn run_job(
        &mut self,
        batches: &[Batch],
        products: &[Option<(&Matrix, SharedRows)>],
        rows: usize,
        add: bool,
    ) {
        let products = products.iter().flatten();
        let panels: usize = products.clone().map(|(matrix, _)| matrix.panels()).sum();
        let per_task = (panels * batches.len() / (16 * self.pool.threads())).clamp(1, TASK_PANELS);
        let tasks: usize = products.clone().map(|(matrix, _)| matrix.panels().div_ceil(per_task)).sum();
        let (instructions, activations) = (self.instructions, &*self.activations);
        self.pool.run(tasks * batches.len(), |task, scratch| {
            let (batch, mut index) = (&batches[task / tasks], task % tasks);
            for &(matrix, out) in products.clone() {
                if let Some(later) = index.checked_sub(matrix.panels().div_ceil(per_task)) {
                    index = later;
                    continue;
                }
                let panels = index * per_task..matrix.panels().min((index + 1) * per_task);
                let task = Task { instructions, matrix, panels, batch, activations, rows, out, add };
                return vectorized!(instructions, s => task.run(s, cast_slice_mut(scratch)));
            }
        });
    }
}

/// Some panels of one matrix, times one batch.
struct Task<'a> {
    instructions: Instructions,
    matrix: &'a Matrix,
    panels: Range<usize>,
    batch: &'a Batch,
    activations: &'a [f32],
    /// In all batches together.
    rows: usize,
    out: SharedRows<'a>,
    add: bool,
}

impl Task<'_> {
    /// With one tile of rows, the weights are streamed. With more, they go a piece at a time: the piece
    /// stays in L1 for all the tiles, and its columns of activations in L2 for all the panels.
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, scratch: &mut [u8]) {
        let Matrix { dtype, columns, .. } = *self.matrix;
        let (rows, record_len) = (&self.batch.rows, Form::of(dtype).record_len());
        let (tiles, panel_size) = (rows.len().div_ceil(S::TILE_ROWS), panel_bytes(dtype, columns));
        let streamed = tiles == 1 && matches!(self.matrix.weights, Weights::Packed(_));
        let piece = if streamed { columns } else { piece_columns(dtype) };
        assert!(rows.end <= self.rows && Form::of(dtype).len(self.rows, columns) <= self.activations.len());

        for start in (0..columns).step_by(piece) {
            let end = columns.min(start + piece);
            let (skipped, size) = (panel_bytes(dtype, start), panel_bytes(dtype, end - start));
            for panel in self.panels.clone() {
                let weights = match &self.matrix.weights {
                    Weights::Packed(packed) => {
                        &packed[(self.batch.matrix * self.matrix.panels() + panel) * panel_size + skipped..]
                            [..size]
                    }
                    Weights::Mapped(stack) => {
                        pack::pack(
                            self.instructions,
                            &stack[self.batch.matrix],
                            panel,
                            start..end,
                            &mut scratch[..size],
                        );
                        &scratch[..size]
                    }
                };
                // The tiles share the work of asking for whatever comes next.
                let next = match (streamed, panel + 1 == self.panels.end && end < columns) {
                    (true, _) => PREFETCH_BYTES,
                    (false, true) => size.wrapping_sub((self.panels.len() - 1) * panel_size),
                    (false, false) if panel + 1 == self.panels.end => size,
                    (false, false) => panel_size,
                };
                let (ahead_step, stride) = (LINE.div_ceil(tiles), self.out.stride);
                let mut row = rows.start;
                for index in 0..tiles {
                    let count = if index + 2 == tiles {
                        (rows.end - row).div_ceil(2)
                    } else {
                        S::TILE_ROWS.min(rows.end - row)
                    };
                    let first = row * stride + panel * PANEL;
                    let tile = Tile {
                        weights: weights.as_ptr(),
                        columns: end - start,
                        x: self.activations[(start / SPAN * self.rows + row) * record_len..].as_ptr(),
                        span_stride: self.rows * record_len,
                        out: self.out.values.pointer(first..first + (count - 1) * stride + PANEL),
                        out_stride: stride,
                        add: self.add || start > 0,
                        ahead: weights
                            .as_ptr()
                            .wrapping_add(next)
                            .wrapping_add(index * (size / LINE) * ahead_step),
                        ahead_step,
                    };
                    // SAFETY: the three ranges were checked above, and no other task has this panel of
                    // this batch.
                    unsafe { kernel::multiply(s, dtype, count, &tile) };
                    row += count;
                }
            }
        }
    }
}
