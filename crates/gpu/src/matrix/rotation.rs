//! Applies the Hadamard rotation that a matrix expects of its input. The rotated rows go to the first
//! scratch.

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

pub struct DeviceRotation {
    rotation: Arc<HadamardRotation>,
    scales: Memory,
    kernel: Kernel,
}

pub fn source(block: usize) -> Source {
    let tile = block.max(THREADS);
    let native = Native::new("hadamard_rotation", &[include_str!("rotation.cpp")])
        .with(&[("LONGEST_BLOCK", LONGEST_BLOCK)]);
    Source::new("hadamard rotation", &[include_str!("rotation.wgsl")])
        .with(&[("BLOCK", block), ("TILE", tile)])
        .apart_from_native_kernels()
        .with_twin(native.with_shape([block, tile]))
}

impl DeviceRotation {
    /// Matrices that share a rotation share its copy on the device too.
    pub fn of(gpu: &mut Gpu, rotation: &Arc<HadamardRotation>) -> Result<Arc<Self>> {
        if let Some(loaded) = gpu.rotations.iter().find(|loaded| Arc::ptr_eq(&loaded.rotation, rotation)) {
            return Ok(loaded.clone());
        }
        let block = rotation.block;
        if block > LONGEST_BLOCK {
            let cause =
                format!("on a GPU a Hadamard block has at most {LONGEST_BLOCK} channels, not {block}");
            return Err(Error::Unavailable(cause));
        }
        gpu.workload.add(Case::HadamardRotation { block });
        gpu.reserve_scratch([gpu.max_rows * rotation.scales.len().next_multiple_of(CHUNK), 0])?;
        let (scales, kernel) =
            (gpu.load_words(bytemuck::cast_slice(&rotation.scales))?, gpu.allocator.kernel(source(block))?);
        let loaded = Arc::new(Self { rotation: rotation.clone(), scales, kernel });
        gpu.rotations.push(loaded.clone());
        Ok(loaded)
    }

    /// Returns the memory that has the rotated rows.
    pub fn apply(&self, gpu: &mut Gpu, x: &Buffer) -> Memory {
        self.run(gpu, x, false);
        gpu.scratch[0].clone()
    }

    /// Undoes the rotation of the rows in the scratch, into `out`.
    pub fn restore(&self, gpu: &mut Gpu, out: &Buffer) {
        self.run(gpu, out, true);
    }

    fn run(&self, gpu: &mut Gpu, plain: &Buffer, restores: bool) {
        let (scratch, Regrouping { groups, rounds, head_dim }) = (&gpu.scratch[0], self.rotation.regrouping);
        assert!(plain.width == self.rotation.scales.len() && plain.rows * plain.stride <= scratch.words());
        let [from, to] = if restores { [scratch, &plain.memory] } else { [&plain.memory, scratch] };
        let params = [
            plain.width,
            plain.stride,
            groups,
            rounds,
            head_dim,
            bits(self.rotation.gain()),
            restores.into(),
        ];
        let tiles = [plain.stride.div_ceil(self.rotation.block.max(THREADS)), plain.rows, 1];
        gpu.recorder.dispatch(&self.kernel, &[from, &self.scales, to], &params, tiles, Work::default());
    }
}
