//! The change of basis that a matrix asks of its input. The turned rows wait in the first scratch.

use std::sync::Arc;

use riffle_formats::{HadamardRotation, Regrouping};
use riffle_ops::{Error, Result};

use super::CHUNK;
use crate::Gpu;
use crate::executor::Work;
use crate::kernel::{Kernel, Source, THREADS};
use crate::memory::Memory;
use crate::native::Native;
use crate::recorder::bits;
use crate::rows::Buffer;
use crate::trial::Case;

/// What workgroup memory has room for.
pub const LONGEST_BLOCK: usize = 4096;

pub struct Turn {
    basis: Arc<HadamardRotation>,
    scales: Memory,
    kernel: Kernel,
}

pub fn source(block: usize) -> Source {
    let tile = block.max(THREADS);
    let native = Native::new("basis", &[include_str!("turn.cpp")]).with(&[("LONGEST_BLOCK", LONGEST_BLOCK)]);
    Source::new("basis", &[include_str!("turn.wgsl")])
        .with(&[("BLOCK", block), ("TILE", tile)])
        .apart_from_native_kernels()
        .with_twin(native.with_shape([block, tile]))
}

impl Turn {
    /// Matrices that share a basis share this too.
    pub fn of(gpu: &mut Gpu, basis: &Arc<HadamardRotation>) -> Result<Arc<Self>> {
        if let Some(turn) = gpu.turns.iter().find(|turn| Arc::ptr_eq(&turn.basis, basis)) {
            return Ok(turn.clone());
        }
        let block = basis.block;
        if block > LONGEST_BLOCK {
            let cause =
                format!("on a GPU a Hadamard block has at most {LONGEST_BLOCK} channels, not {block}");
            return Err(Error::Unavailable(cause));
        }
        gpu.workload.add(Case::HadamardRotation { block });
        gpu.reserve_scratch([gpu.max_rows * basis.scales.len().next_multiple_of(CHUNK), 0])?;
        let (scales, kernel) =
            (gpu.load_words(bytemuck::cast_slice(&basis.scales))?, gpu.allocator.kernel(source(block))?);
        let turn = Arc::new(Self { basis: basis.clone(), scales, kernel });
        gpu.turns.push(turn.clone());
        Ok(turn)
    }

    /// Gives the memory that has the turned rows.
    pub fn apply(&self, gpu: &mut Gpu, x: &Buffer) -> Memory {
        self.run(gpu, x, false);
        gpu.scratch[0].clone()
    }

    /// From stored rows in the scratch to their values.
    pub fn restore(&self, gpu: &mut Gpu, out: &Buffer) {
        self.run(gpu, out, true);
    }

    fn run(&self, gpu: &mut Gpu, plain: &Buffer, restores: bool) {
        let (scratch, Regrouping { groups, rounds, head_dim }) = (&gpu.scratch[0], self.basis.regrouping);
        assert!(plain.width == self.basis.scales.len() && plain.rows * plain.stride <= scratch.words());
        let [from, to] = if restores { [scratch, &plain.memory] } else { [&plain.memory, scratch] };
        let params =
            [plain.width, plain.stride, groups, rounds, head_dim, bits(self.basis.gain()), restores.into()];
        let tiles = [plain.stride.div_ceil(self.basis.block.max(THREADS)), plain.rows, 1];
        gpu.recorder.dispatch(&self.kernel, &[from, &self.scales, to], &params, tiles, Work::default());
    }
}
