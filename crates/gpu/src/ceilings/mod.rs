//! Measures a GPU's peak memory bandwidth and arithmetic rate, with kernels that do nothing but read, or
//! multiply and add.

use riffle_ops::{Ceilings, Result, peak_rate};

use crate::executor::Work;
use crate::kernel::{Source, THREADS};
use crate::matrix::runs;
use crate::memory::WORD;
use crate::native::Native;
use crate::recorder::bits;
use crate::{Device, Gpu, Matrices};

/// More than any GPU's cache.
const READ_BYTES: usize = 1 << 30;
/// The quads that a thread reads.
const EACH: usize = 16;
const GROUP_BYTES: usize = THREADS * EACH * 4 * WORD;
const CHAINS: usize = 8;
const TURNS: usize = 256;
const NATIVE_MATRIX_MACS: usize = 16 * 16 * 8;
/// The workgroups in one repeat, and the most repeats in a dispatch.
const GROUPS: usize = 16;
const MOST_REPEATS: usize = u16::MAX as usize;

pub fn read_source() -> Source {
    let native = Native::new("ceiling_read", &[include_str!("read.cpp")]).with(&[("EACH", EACH)]);
    Source::new("ceiling read", &[include_str!("read.wgsl")]).with(&[("EACH", EACH)]).with_twin(native)
}

pub fn multiply_source(matrices: Option<Matrices>) -> Source {
    let source = match matrices {
        Some(_) => Source::new("ceiling matrices", &[include_str!("matrices.wgsl")]).in_f16(matrices),
        None => Source::new("ceiling scalars", &[include_str!("scalars.wgsl")]),
    };
    let constants = [("CHAINS", CHAINS), ("TURNS", TURNS)];
    source
        .with(&constants)
        .with_twin(Native::new("ceiling_matrices", &[include_str!("matrices.cpp")]).with(&constants))
}

impl Device {
    /// Takes about two seconds, and 1 GiB of the GPU's memory.
    pub fn ceilings(&self) -> Result<Ceilings> {
        // Each call is short already, and is timed best as one submission.
        let mut gpu = Gpu::new(&self.clone().with_submission_time(std::time::Duration::MAX), 1)?;
        let (bytes_per_second, scalars) = (gpu.read_rate()?, gpu.multiply_rate(false)?);
        let matrices = if self.extras().matrices.is_some() { gpu.multiply_rate(true)? } else { 0.0 };
        // Where there is no WGSL, the one kernel that multiplies has matrix instructions.
        let instructions =
            if matrices > scalars || !self.adapter().info.runs_wgsl { "f16 matrices" } else { "f32" };
        Ok(Ceilings { bytes_per_second, macs_per_second: scalars.max(matrices), instructions })
    }
}

impl Gpu {
    fn read_rate(&mut self) -> Result<f64> {
        let kernel = self.allocator.kernel(read_source())?;
        let pieces = runs(READ_BYTES / GROUP_BYTES, self.allocator.device().binding_bytes() / GROUP_BYTES);
        let pieces = pieces
            .map(|groups| self.allocate(groups.len() * GROUP_BYTES / WORD))
            .collect::<Result<Vec<_>>>()?;
        peak_rate(|repeats| {
            for piece in std::iter::repeat_n(&pieces, repeats).flatten() {
                let groups = [piece.bytes() / GROUP_BYTES, 1, 1];
                self.recorder.dispatch(&kernel, &[piece, &self.unused[1]], &[], groups, Work::default());
            }
            self.recorder.receive(|_| repeats * READ_BYTES)
        })
    }

    fn multiply_rate(&mut self, with_matrices: bool) -> Result<f64> {
        let kernel =
            self.allocator.variant(|extras| multiply_source(extras.matrices.filter(|_| with_matrices)))?;
        let (matrices, out) = (kernel.pipeline().extras.matrices, self.allocate(2)?);
        peak_rate(|repeats| {
            for run in runs(repeats, MOST_REPEATS) {
                self.recorder.dispatch(
                    &kernel,
                    &[&out],
                    &[bits(0.5)],
                    [GROUPS, run.len(), 1],
                    Work::default(),
                );
            }
            let mut lanes = [0f32];
            self.recorder.fetch(&out, 0, bytemuck::cast_slice_mut(&mut lanes))?;
            let turn = match matrices {
                _ if kernel.native().is_some() => THREADS / 32 * NATIVE_MATRIX_MACS,
                Some(Matrices { edge, .. }) => THREADS / (lanes[0] as usize).max(1) * edge.pow(3),
                None => 4 * THREADS,
            };
            Ok(repeats * GROUPS * TURNS * CHAINS * turn)
        })
    }
}
