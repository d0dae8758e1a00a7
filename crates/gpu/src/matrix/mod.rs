//! Weights: putting them on the device, and looking their rows up.

pub mod decoder;
mod layout;
pub mod rotation;
mod upload;

use std::ops::Range;
use std::sync::Arc;

use riffle_formats::{DType, Tensor};
use riffle_ops::{Error, Result, Role};

use crate::executor::Work;
use crate::kernel::{Kernel, Source};
use crate::memory::Memory;
use crate::rows::{Buffer, each_value};
use crate::trial::Case;
use crate::{Gpu, Target, product};
pub use decoder::NATIVE_TYPES;
pub use layout::{CHUNK, MatrixLayout, PANEL, STEP};
use rotation::DeviceRotation;

/// Cheap to clone: clones share the weights.
#[derive(Clone)]
pub enum Matrix {
    Resident(Arc<ResidentMatrix>),
    /// A table stays in its file. A step needs few of its rows, and the host sends those.
    Table(Tensor),
}

pub struct ResidentMatrix {
    pub(crate) layout: MatrixLayout,
    pub(crate) rows: usize,
    pub(crate) experts: usize,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) kernels: Arc<TypeKernels>,
    pub(crate) rotation: Option<Arc<DeviceRotation>>,
}

/// As much as one binding can hold: some whole experts, or some panels of one.
pub struct Piece {
    pub memory: Memory,
    pub experts: Range<usize>,
    pub rows: Range<usize>,
}

/// The kernels and the codebook of one weight type, which its matrices share.
pub struct TypeKernels {
    pub codebook: Memory,
    pub products: product::ProductKernels,
    embed: Kernel,
}

pub fn embed_source(dtype: DType) -> Source {
    decoder::source(format!("embed {dtype}"), dtype, &[include_str!("embed.wgsl")])
        .with_twin(decoder::native("embed", dtype, &[include_str!("embed.cpp")]))
}

impl Matrix {
    pub(crate) fn resident(&self) -> &ResidentMatrix {
        let Self::Resident(resident) = self else { panic!("a table cannot be multiplied") };
        resident
    }
}

impl Gpu {
    pub(crate) fn load_matrix(&mut self, stack: &[Tensor], role: Role) -> Result<Matrix> {
        let first = &stack[0];
        if role == Role::Lookup {
            self.used().weights += first.stored_bytes();
            self.used().total += first.stored_bytes();
            return Ok(Matrix::Table(first.clone()));
        }
        let has_factors = stack.iter().any(Tensor::has_factors);
        let (dtype, columns, rows) = (first.dtype(), first.columns(), first.rows());
        let kernels = self.kernels_for(dtype)?;
        self.reserve_inputs(self.max_rows, columns)?;
        let layout = MatrixLayout {
            dtype,
            columns,
            has_factors,
            has_lane_order: self.extras().native == Some(Target::Cuda),
        };
        assert!(stack.iter().all(|matrix| matrix.dtype() == layout.dtype && matrix.shape() == first.shape()));
        let most_rows = (self.allocator.device().binding_bytes() / layout.panel_bytes()).max(1) * PANEL;
        let most_experts = (most_rows / rows.next_multiple_of(PANEL)).max(1);
        let pieces = runs(stack.len(), most_experts)
            .flat_map(|experts| runs(rows, most_rows).map(move |rows| (experts.clone(), rows)))
            .map(|(experts, rows)| self.load_piece(layout, stack, experts, rows))
            .collect::<Result<_>>()?;
        stack.iter().for_each(Tensor::release);
        self.workload.add(Case::Product { dtype: layout.dtype, has_factors, is_experts: stack.len() > 1 });
        let rotation = first.rotation().map(|rotation| DeviceRotation::of(self, rotation)).transpose()?;
        Ok(Matrix::Resident(Arc::new(ResidentMatrix {
            layout,
            rows,
            experts: stack.len(),
            pieces,
            kernels,
            rotation,
        })))
    }

    pub(crate) fn load_words(&mut self, words: &[u32]) -> Result<Memory> {
        let memory = self.allocate(words.len())?;
        self.used().device.weights += memory.bytes();
        if !self.allocator.is_dry_run() {
            self.recorder.send(bytemuck::cast_slice(words), &memory, 0);
        }
        Ok(memory)
    }

    fn kernels_for(&mut self, dtype: DType) -> Result<Arc<TypeKernels>> {
        if let Some(kernels) = self.types.get(&dtype) {
            return Ok(kernels.clone());
        }
        if !self.allocator.device().has_type(dtype) {
            return Err(Error::Unavailable(format!("there is no native kernel for {dtype}")));
        }
        let kernels = TypeKernels {
            codebook: self.load_words(&decoder::codebook(dtype))?,
            products: product::ProductKernels::new(&self.allocator, dtype)?,
            embed: self.allocator.kernel(embed_source(dtype))?,
        };
        Ok(self.types.entry(dtype).or_insert(kernels.into()).clone())
    }

    pub(crate) fn look_up(&mut self, tokens: &[u32], table: &Matrix, out: &mut Buffer) {
        let ResidentMatrix { layout, rows, pieces, kernels, rotation, .. } = match table {
            Matrix::Resident(resident) => &**resident,
            Matrix::Table(table) => {
                return self.fill(tokens.len(), out, |row, out| table.read_row(tokens[row] as usize, out));
            }
        };
        assert!(out.width == layout.columns && tokens.iter().all(|&token| (token as usize) < *rows));
        out.set_rows(tokens.len());
        let list = self.recorder.list(tokens.len(), tokens.iter().map(|&token| token as usize));
        let stored = if rotation.is_some() { self.scratch[0].clone() } else { out.memory.clone() };
        assert!(out.rows * out.stride <= stored.words());
        let is_wanted = |piece: &&Piece| tokens.iter().any(|&token| piece.rows.contains(&(token as usize)));
        for Piece { memory, rows, .. } in pieces.iter().filter(is_wanted) {
            let bindings = [memory, memory, &kernels.codebook, &self.recorder.table(), &stored];
            let params = [
                layout.chunks(),
                layout.panel_quads(),
                rows.start,
                rows.len(),
                list,
                layout.has_factors.into(),
            ];
            // A native kernel has four threads for eight chunks.
            let threads =
                kernels.embed.native().map_or(layout.chunks(), |_| 4 * layout.columns.div_ceil(STEP));
            let groups = each_value(threads, tokens.len());
            self.recorder.dispatch(&kernels.embed, &bindings, &params, groups, Work::default());
        }
        rotation.iter().for_each(|rotation| rotation.restore(self, out));
    }
}

/// Cuts `0..len` into runs of at most `most`.
pub fn runs(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..len).step_by(most).map(move |start| start..len.min(start + most))
}
