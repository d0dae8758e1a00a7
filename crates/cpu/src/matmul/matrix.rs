//! Weights as the kernels read them.

use std::sync::Arc;

use riffle_formats::{DType, HadamardRotation, Tensor};
use riffle_ops::{Result, Role};

use super::layout::{panel_bytes, piece_columns};
use super::pack::{pack, unpack_row};
use crate::Cpu;
use crate::memory::{Memory, SharedSlice};
use crate::panel::PANEL;

/// How many bytes of the file a thread packs before it releases their pages.
const PACKING_TASK: usize = 2 << 20;

pub struct Matrix {
    pub(super) dtype: DType,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) weights: WeightStorage,
    /// `[matrix, row]`
    pub(super) factors: Option<Memory<f32>>,
    pub(super) rotation: Option<Arc<HadamardRotation>>,
}

pub(super) enum WeightStorage {
    /// The panels of each matrix of the stack in turn.
    Packed(Memory<u8>),
    /// Left in the file, and packed a piece at a time as they are used.
    Mapped(Vec<Tensor>),
}

impl Drop for WeightStorage {
    /// The file stays mapped for the next load, which need not keep it resident.
    fn drop(&mut self) {
        if let Self::Mapped(stack) = self {
            stack.iter().for_each(Tensor::release);
        }
    }
}

impl Matrix {
    pub(crate) fn new(cpu: &mut Cpu, stack: &[Tensor], role: Role) -> Result<Self> {
        let (dtype, rows, columns) = (stack[0].dtype(), stack[0].rows(), stack[0].columns());
        assert!(
            stack
                .iter()
                .all(|other| (other.dtype(), other.rows(), other.columns()) == (dtype, rows, columns))
        );
        let weights = if role == Role::Product {
            WeightStorage::Packed(pack_stack(cpu, stack)?)
        } else {
            let bytes = stack.len() * stack[0].stored_bytes();
            cpu.arena.count(bytes);
            cpu.weight_bytes += bytes;
            WeightStorage::Mapped(stack.into())
        };
        let is_scaled = role != Role::Lookup && stack.iter().any(Tensor::has_factors);
        let factors = is_scaled.then(|| factors(cpu, stack)).transpose()?;
        Ok(Self { dtype, rows, columns, weights, factors, rotation: stack[0].rotation().cloned() })
    }

    pub(crate) fn packed_bytes(matrix: &Tensor) -> usize {
        matrix.rows().div_ceil(PANEL) * panel_bytes(matrix.dtype(), matrix.columns())
    }

    pub(super) fn is_packed(&self) -> bool {
        matches!(self.weights, WeightStorage::Packed(_))
    }

    pub(super) fn panels(&self) -> usize {
        self.rows.div_ceil(PANEL)
    }

    pub(crate) fn read_row(&self, row: usize, out: &mut [f32]) {
        assert!(row < self.rows && out.len() == self.columns);
        match &self.weights {
            WeightStorage::Mapped(stack) => stack[0].read_row(row, out),
            WeightStorage::Packed(panels) => {
                let size = panel_bytes(self.dtype, self.columns);
                unpack_row(self.dtype, &panels[row / PANEL * size..][..size], row % PANEL, out);
                if let Some(factors) = &self.factors {
                    out.iter_mut().for_each(|value| *value *= factors[row]);
                }
                self.rotation.iter().for_each(|rotation| rotation.restore(out));
            }
        }
    }
}

fn factors(cpu: &mut Cpu, stack: &[Tensor]) -> Result<Memory<f32>> {
    let rows = stack[0].rows();
    let mut factors = cpu.arena.allocate::<f32>(stack.len() * rows)?;
    cpu.weight_bytes += size_of_val(&*factors);
    if !cpu.is_dry_run {
        factors
            .iter_mut()
            .enumerate()
            .for_each(|(index, factor)| *factor = stack[index / rows].factor(index % rows));
    }
    Ok(factors)
}

fn pack_stack(cpu: &mut Cpu, stack: &[Tensor]) -> Result<Memory<u8>> {
    let (dtype, rows, columns) = (stack[0].dtype(), stack[0].rows(), stack[0].columns());
    let (panels, size, piece) = (rows.div_ceil(PANEL), panel_bytes(dtype, columns), piece_columns(dtype));
    let mut packed = cpu.arena.allocate(stack.len() * Matrix::packed_bytes(&stack[0]))?;
    cpu.weight_bytes += packed.len();
    if cpu.is_dry_run {
        return Ok(packed);
    }
    let (out, instructions) = (SharedSlice::new(&mut packed), cpu.instructions);
    let batch = PACKING_TASK.div_ceil(size).min(panels.div_ceil(cpu.pool.threads()));
    let batches = panels.div_ceil(batch);
    cpu.pool.run(stack.len() * batches, |task, _| {
        let (index, first) = (task / batches, task % batches * batch);
        for panel in first..panels.min(first + batch) {
            // SAFETY: each panel belongs to one task.
            let out = unsafe { out.part((index * panels + panel) * size, size) };
            for (start, out) in (0..columns).step_by(piece).zip(out.chunks_mut(panel_bytes(dtype, piece))) {
                pack(instructions, &stack[index], panel, start..columns.min(start + piece), out);
            }
        }
        stack[index].slice_rows(first * PANEL..rows.min((first + batch) * PANEL)).release();
    });
    // Released again, because readahead brought back pages that other tasks had released.
    stack.iter().for_each(Tensor::release);
    Ok(packed)
}
