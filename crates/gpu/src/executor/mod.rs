//! The seam under the recorder. An executor allocates, compiles a kernel, runs a list of commands and waits.
//! It knows nothing of what the kernels compute.

#[cfg(not(target_vendor = "apple"))]
pub mod cuda;
#[cfg(feature = "testing")]
pub mod emulator;
pub mod webgpu;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
pub use wgpu::WriteOnly;

use crate::Extras;
use crate::activity::DeviceStatus;
use crate::kernel::{MOST_BINDINGS, MOST_PARAMS, Pipeline, Source};
use crate::memory::Memory;

/// An executor's own buffer or compiled kernel.
pub type Handle = Box<dyn Any + Send + Sync>;
/// The error is the driver's message.
pub type Outcome<T> = Result<T, String>;

/// One GPU as one interface offers it.
pub trait Driver: Send + Sync {
    /// The bytes that this process may fill now, if the driver says.
    fn memory(&self) -> Option<u64>;
    fn open(&self, extras: Extras, status: &Arc<DeviceStatus>) -> Outcome<Arc<dyn Executor>>;
}

/// An open GPU, which any number of back ends share.
pub trait Executor: Send + Sync {
    /// The buffer starts as zeros, unless it is for weights, which are [loaded](Queue::load).
    fn allocate(&self, bytes: usize, purpose: Purpose) -> Outcome<Handle>;
    /// What such an allocation takes of the GPU's memory.
    fn occupied(&self, bytes: usize) -> usize {
        bytes
    }
    fn compile(&self, source: &Source) -> Outcome<Handle>;
    /// `words` is the most that a [`Batch`] sends or fetches. A submission should take `submission_time`.
    fn queue(self: Arc<Self>, words: usize, submission_time: Duration) -> Outcome<Box<dyn Queue>>;
    fn has_clock(&self) -> bool;
    fn destroy(&self) {}
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Storage,
    Weights,
    /// Weights that go through the staging buffer, even if the host could write them in place.
    StagedWeights,
}

/// One back end's way to its GPU. Each call returns when the GPU has finished.
pub trait Queue: Send {
    /// Fills new memory with `units` of `unit_bytes`. `fill` is called for runs of units, with the index of a
    /// run's first unit and the place to write the run.
    fn load(&mut self, memory: &Memory, units: usize, unit_bytes: usize, fill: &Fill) -> Outcome<()>;
    /// Appends the fetched words to `inbox`.
    fn run(&mut self, batch: Batch, inbox: &mut Vec<u32>) -> Outcome<()>;
    /// The multiply-adds that one dispatch of a kernel may have.
    fn most_macs(&self, kernel: &Pipeline) -> usize;
    /// Lets go of any memory that earlier commands named.
    fn forget_bindings(&mut self) {}
}

pub type Fill<'a> = dyn Fn(usize, WriteOnly<[u8]>) + 'a;

/// `outbox` goes to the start of `table`, and then the commands run in order.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub outbox: &'a [u32],
    pub table: &'a Memory,
    pub commands: &'a [Command],
    /// How many words the commands fetch in all.
    pub fetched: usize,
}

#[expect(clippy::large_enum_variant, reason = "most are dispatches, and a step must not allocate")]
pub enum Command {
    Dispatch(Dispatch),
    Copy(Transfer),
}

pub struct Dispatch {
    pub pipeline: Arc<Pipeline>,
    pub bindings: ArrayVec<Memory, MOST_BINDINGS>,
    pub params: [u32; MOST_PARAMS],
    pub groups: [u32; 3],
    pub work: Work,
}

/// Offsets and length are in words.
pub struct Transfer {
    pub from: (Memory, usize),
    /// With no memory, the offset is among the fetched words.
    pub to: (Option<Memory>, usize),
    pub words: usize,
}

/// The cost of a dispatch. `macs` bounds submissions, and `bytes` is for reports.
#[derive(Clone, Copy, Default)]
pub struct Work {
    /// Multiply-adds, where there can be enough to matter.
    pub macs: usize,
    /// The bytes of weights, KV cache or recurrent state that the dispatch reads or writes.
    pub bytes: usize,
}

impl Command {
    pub fn as_dispatch(&self) -> Option<&Dispatch> {
        match self {
            Self::Dispatch(dispatch) => Some(dispatch),
            Self::Copy(_) => None,
        }
    }
}
