//! The GPU back end: native kernels for NVIDIA and Apple silicon, and WGSL for every GPU.
//!
//! Operations become commands in a `recorder`, which hands a step's worth at once to an `executor`. Each family
//! of operations has a folder with its kernels and the code that dispatches them. A [`Split`] shares a model
//! with a back end on the host, and a [`trial`] says whether a device is fit to be used.
//!
//! The native kernels give a row the same bits whatever else is in its step. In WGSL the other rows may change
//! the order of its sums.

mod activity;
mod adapter;
mod attention;
mod backend;
mod ceilings;
mod delta;
mod device;
mod executor;
mod experts;
mod extras;
mod kernel;
mod matrix;
mod memory;
mod native;
mod product;
mod recorder;
mod rows;
mod select;
mod split;
pub mod trial;

use std::collections::HashMap;
use std::sync::Arc;

use riffle_formats::DType;
use riffle_ops::{Footprint, Result};

pub use activity::{Activity, KernelTime};
pub use adapter::{Adapter, AdapterKind, Api};
pub use device::Device;
pub use extras::{Extra, Extras, Matrices};
pub use kernel::catalogue;
pub use matrix::NATIVE_TYPES;
use memory::{Allocator, Memory};
pub use native::Target;
use recorder::Recorder;
pub use split::{Offload, Split};
use trial::Workload;

pub struct Gpu {
    max_rows: usize,
    allocator: Allocator,
    recorder: Recorder,
    rows: rows::RowKernels,
    selection: select::Selection,
    exports: attention::Exports,
    types: HashMap<DType, Arc<matrix::TypeKernels>>,
    rotations: Vec<Arc<matrix::rotation::DeviceRotation>>,
    /// Holds what one dispatch leaves for the next within an operation. Each buffer is as large as any
    /// operation needs.
    scratch: [Memory; 2],
    /// Dummy buffers for bindings that a kernel will not touch: one to read, and one to write.
    unused: [Memory; 2],
    workload: Workload,
}

impl Gpu {
    /// `max_rows` is the most rows that a step may have.
    pub fn new(device: &Device, max_rows: usize) -> Result<Self> {
        let mut gpu = Self::with(Allocator::new(device, false), max_rows)?;
        // macOS does not give back resident memory in a process that has never run anything on the GPU.
        gpu.recorder.fetch(&gpu.unused[0], 0, &mut [0; memory::WORD])?;
        Ok(gpu)
    }

    fn with(mut allocator: Allocator, max_rows: usize) -> Result<Self> {
        Ok(Self {
            max_rows,
            recorder: Recorder::new(&mut allocator)?,
            rows: rows::RowKernels::new(&allocator)?,
            selection: select::Selection::new(&allocator)?,
            exports: attention::Exports::default(),
            types: HashMap::new(),
            rotations: Vec::new(),
            scratch: [allocator.storage(select::LIST_WORDS)?, allocator.storage(select::ANSWER_WORDS)?],
            unused: [allocator.storage(0)?, allocator.storage(0)?],
            workload: Workload::default(),
            allocator,
        })
    }

    /// A back end that holds nothing and can run nothing, for [`dry_run`](riffle_ops::Backend::dry_run)s and
    /// other questions.
    pub fn empty(device: &Device, max_rows: usize) -> Result<Self> {
        Self::with(Allocator::new(device, true), max_rows)
    }

    /// The kinds of kernel that this back end and its dry runs have been loaded for.
    pub fn workload(&self) -> &Workload {
        &self.workload
    }

    fn extras(&self) -> Extras {
        self.allocator.device().extras()
    }

    fn used(&mut self) -> &mut Footprint {
        &mut self.allocator.footprint
    }

    fn allocate(&mut self, words: usize) -> Result<Memory> {
        // Bind groups keep their buffers alive, including any that the caller has dropped since.
        self.recorder.forget_bindings();
        self.allocator.storage(words)
    }

    fn reserve_scratch(&mut self, words: [usize; 2]) -> Result<()> {
        for (index, words) in words.into_iter().enumerate() {
            if words > self.scratch[index].words() {
                self.used().device.total -= self.scratch[index].bytes();
                self.scratch[index] = self.allocate(words)?;
            }
        }
        Ok(())
    }
}
