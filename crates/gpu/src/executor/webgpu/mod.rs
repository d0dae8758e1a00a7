//! The executor on wgpu, for Vulkan, Metal and DX12. It runs WGSL, and on Apple silicon MSL beside it.

mod adapter;
mod budget;
pub mod completion_counter;
mod instance;
pub mod memory_model;
mod program;
mod queue;
mod residency;
mod submission_sizer;
mod timer;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use wgpu::{BufferUsages, Features};

use super::{Executor, Handle, Outcome, Purpose, Queue};
use crate::Extras;
use crate::activity::DeviceStatus;
use crate::kernel::Source;
use adapter::FoundAdapter;
#[cfg(test)]
pub use adapter::WORKGROUP_BYTES;
pub use adapter::{adapters, carve_out};
use program::Program;
use residency::{Member, Residency};

/// Larger buffers get memory of their own, so that what is planned is what is taken.
const BLOCK_BYTES: u64 = 4 << 20;
const STORAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

pub struct WebGpu {
    raw: wgpu::Device,
    queue: wgpu::Queue,
    status: Arc<DeviceStatus>,
    is_vulkan: bool,
    has_native_kernels: bool,
    /// Whether weights are written where they will stay, instead of through a staging buffer.
    maps_weights: bool,
    residency: Residency,
    counter: OnceLock<Outcome<Program>>,
    /// By entry point: one native kernel is the twin of several in WGSL.
    native_programs: Mutex<HashMap<String, Program>>,
}

pub struct Buffer {
    raw: wgpu::Buffer,
    starts_mapped: bool,
    _member: Option<Member>,
}

impl WebGpu {
    fn open(adapter: &FoundAdapter, extras: Extras, status: &Arc<DeviceStatus>) -> Outcome<Self> {
        let mut optional = Features::TIMESTAMP_QUERY | Features::PASSTHROUGH_SHADERS;
        optional.set(Features::MAPPABLE_PRIMARY_BUFFERS, adapter.kind().shares_host_memory());
        let mut features = Features::IMMEDIATES | adapter.raw.features() & optional;
        features.set(Features::SUBGROUP, extras.subgroups);
        features.set(Features::SHADER_F16, extras.f16);
        features.set(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, extras.matrices.is_some());
        let request = adapter.raw.request_device(&wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: adapter.raw.limits(),
            // SAFETY: the only one is cooperative matrices, which are used within workgroup arrays.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::Manual {
                suballocated_device_memory_block_size: BLOCK_BYTES..BLOCK_BYTES,
            },
            ..wgpu::DeviceDescriptor::default()
        });
        let (raw, queue) = pollster::block_on(request).map_err(|cause| cause.to_string())?;

        let (on_error, on_loss) = (status.clone(), status.clone());
        raw.on_uncaptured_error(Arc::new(move |error| on_error.fail(one_line(&error))));
        raw.set_device_lost_callback(move |reason, message| {
            on_loss.fail(if message.is_empty() { format!("{reason:?}").to_lowercase() } else { message });
        });
        Ok(Self {
            raw,
            queue,
            status: status.clone(),
            is_vulkan: adapter.is_vulkan(),
            has_native_kernels: extras.native.is_some(),
            maps_weights: adapter.maps_its_memory() && features.contains(Features::MAPPABLE_PRIMARY_BUFFERS),
            residency: Residency::default(),
            counter: OnceLock::new(),
            native_programs: Mutex::default(),
        })
    }

    fn buffer(&self, bytes: usize, usage: BufferUsages, mapped_at_creation: bool) -> Outcome<Buffer> {
        let wanted = wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation };
        let raw = self.attempt(|| self.raw.create_buffer(&wanted))?;
        // A lost device makes invalid buffers without a word.
        self.status.failure.get().map_or(Ok(()), |cause| Err(cause.clone()))?;
        Ok(Buffer { _member: self.residency.add(&self.raw, &raw), raw, starts_mapped: mapped_at_creation })
    }

    /// Waits for a submission, or else for all of them.
    fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Outcome<()> {
        let wait = wgpu::PollType::Wait { submission_index, timeout: None };
        // wgpu panics if the device is lost during the wait.
        match catch_unwind(AssertUnwindSafe(|| self.raw.poll(wait))) {
            Ok(outcome) => outcome.map(drop).map_err(|error| error.to_string()),
            Err(_) => Err("it stopped answering".into()),
        }
    }

    /// Takes the errors of `work`, which would otherwise end the device.
    fn attempt<T>(&self, work: impl FnOnce() -> T) -> Outcome<T> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Validation, Internal, OutOfMemory].map(|filter| self.raw.push_error_scope(filter));
        let made = work();
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        errors.first().map_or(Ok(made), |error| Err(one_line(error)))
    }
}

impl Executor for WebGpu {
    fn allocate(&self, bytes: usize, purpose: Purpose) -> Outcome<Handle> {
        let (is_mapped, mappable) =
            (purpose == Purpose::Weights && self.maps_weights, STORAGE | BufferUsages::MAP_WRITE);
        let is_unified = self.raw.features().contains(Features::MAPPABLE_PRIMARY_BUFFERS);
        let buffer = match self.buffer(bytes, if is_mapped { mappable } else { STORAGE }, is_mapped) {
            // wgpu puts only mappable buffers in an integrated GPU's other heaps.
            Err(_) if is_unified && !is_mapped => self.buffer(bytes, mappable, false),
            made => made,
        };
        Ok(Box::new(buffer?))
    }

    fn compile(&self, source: &Source) -> Outcome<Handle> {
        Ok(Box::new(self.program(source)?))
    }

    fn queue(self: Arc<Self>, words: usize, submission_time: Duration) -> Outcome<Box<dyn Queue>> {
        Ok(Box::new(queue::WebGpuQueue::new(self, words, submission_time)?))
    }

    fn has_clock(&self) -> bool {
        self.raw.features().contains(Features::TIMESTAMP_QUERY)
    }

    fn destroy(&self) {
        self.raw.destroy();
    }
}

fn one_line(error: &wgpu::Error) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}
