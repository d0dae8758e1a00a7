//! Matrix products: activations are prepared once, then panels of weights are shared out as tasks.

mod activations;
mod batch;
mod bit_field;
mod experts;
mod kernel;
mod layout;
mod matrix;
mod pack;
mod split;
mod task;

use std::sync::Arc;

use riffle_ops::{Backend, MlpWeights, Result};

use crate::buffer::{Buffer, SharedRows};
use crate::isa::vectorized;
use crate::panel::PANEL;
use crate::{Cpu, rows};
use activations::ActivationFormat;
use batch::{Batch, Input};
pub use experts::ExpertScratch;
pub use matrix::Matrix;
use split::Split;
use task::Task;

/// The products of a call that can share a job.
const JOB_PRODUCTS: usize = 4;

impl Cpu {
    /// Makes room for the products of a matrix with this many rows.
    pub(crate) fn reserve_for(&mut self, matrix: &Matrix, rows: usize) -> Result<()> {
        let rotated = matrix.rotation.as_ref().map_or(0, |_| matrix.columns);
        self.pool.reserve(task::scratch_len(matrix).max(rotated), &mut self.arena)?;
        let len = ActivationFormat::of(matrix.dtype, self.instructions.dot()).len(rows, matrix.columns);
        self.arena.grow(&mut self.activations, len)
    }

    pub(crate) fn multiply(&mut self, x: &Buffer, products: &mut [(&Arc<Matrix>, &mut Buffer)], add: bool) {
        let batches = &[Batch { matrix: 0, rows: 0..x.rows() }];
        self.multiply_batches(Input { x, sources: None, batches }, products, add);
    }

    pub(crate) fn multiply_gated(
        &mut self,
        x: &Buffer,
        mlp: &MlpWeights<Self>,
        gate: &mut Buffer,
        up: &mut Buffer,
    ) {
        let batches = &[Batch { matrix: 0, rows: 0..x.rows() }];
        self.multiply_gated_batches(Input { x, sources: None, batches }, mlp, gate, up);
    }

    /// A task takes the same panels of both matrices, and gates them while they are in its cache.
    fn multiply_gated_batches(
        &mut self,
        input: Input,
        mlp: &MlpWeights<Self>,
        gate: &mut Buffer,
        up: &mut Buffer,
    ) {
        let (rows, width) = (input.rows(), gate.width());
        if !mlp.gate.shares_inputs(&mlp.up, self.instructions.dot()) || rows == 0 {
            self.multiply_batches(input, &mut [(&mlp.gate, gate), (&mlp.up, up)], false);
            return self.glu(mlp.activation, gate, up, None);
        }
        let products = [(&mlp.gate, gate), (&mlp.up, up)].map(|(matrix, out)| {
            assert!(matrix.columns == input.x.width() && matrix.rows == width && out.width() == width);
            out.set_rows(rows);
            (matrix, out.shared())
        });
        activations::prepare(self, &mlp.gate, input.x, input.sources);
        let (all_panels, instructions, activations) =
            (mlp.gate.panels(), self.instructions, &*self.activations);
        let split = Split::new(self.pool.threads(), all_panels, input.batches, mlp.gate.is_packed());
        let columns = split.columns(all_panels);
        self.pool.run(columns * split.parts(input.batches), |task, scratch| {
            let (batch, panels) =
                (&split.part(input.batches, task / columns), split.panels(task % columns, all_panels));
            let first = panels.start;
            for (matrix, out) in products {
                Task {
                    instructions,
                    matrix,
                    panels: panels.clone(),
                    batch,
                    activations,
                    rows,
                    out,
                    add: false,
                }
                .run(scratch);
            }
            let (column, len) = (first * PANEL, width.min(panels.end * PANEL) - first * PANEL);
            vectorized!(instructions, s => for row in batch.rows.clone() {
                // SAFETY: no other task has these panels of this batch.
                let [gate, up] = products.map(|(_, out)| unsafe { out.part(row, column, len) });
                rows::glu(s, mlp.activation, gate, up, 1.0);
            });
        });
    }

    fn multiply_batches(&mut self, input: Input, products: &mut [(&Arc<Matrix>, &mut Buffer)], add: bool) {
        let (rows, dot) = (input.rows(), self.instructions.dot());
        for products in products.chunks_mut(JOB_PRODUCTS) {
            let mut waiting = [None; JOB_PRODUCTS];
            for ((matrix, out), slot) in products.iter_mut().zip(&mut waiting) {
                assert!(matrix.columns == input.x.width() && matrix.rows == out.width());
                assert!(!add || out.rows() == rows);
                out.set_rows(rows);
                *slot = (rows > 0).then_some((*matrix, out.shared()));
            }
            while let Some(&(first, _)) = waiting.iter().flatten().next() {
                let alike = waiting
                    .each_mut()
                    .map(|slot| slot.take_if(|(matrix, _)| matrix.shares_inputs(first, dot)));
                activations::prepare(self, first, input.x, input.sources);
                self.run_job(input.batches, &alike, rows, add);
            }
        }
    }

    fn run_job(
        &mut self,
        batches: &[Batch],
        products: &[Option<(&Arc<Matrix>, SharedRows)>],
        rows: usize,
        add: bool,
    ) {
        let products = products.iter().flatten();
        let panels: usize = products.clone().map(|(matrix, _)| matrix.panels()).sum();
        let packed = products.clone().all(|(matrix, _)| matrix.is_packed());
        let split = Split::new(self.pool.threads(), panels, batches, packed);
        let columns: usize = products.clone().map(|(matrix, _)| split.columns(matrix.panels())).sum();
        let (instructions, activations) = (self.instructions, &*self.activations);
        self.pool.run(columns * split.parts(batches), |task, scratch| {
            let (batch, mut column) = (&split.part(batches, task / columns), task % columns);
            for &(matrix, out) in products.clone() {
                if let Some(later) = column.checked_sub(split.columns(matrix.panels())) {
                    column = later;
                    continue;
                }
                let panels = split.panels(column, matrix.panels());
                return Task { instructions, matrix, panels, batch, activations, rows, out, add }
                    .run(scratch);
            }
        });
    }
}
