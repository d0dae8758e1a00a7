//! An open GPU: what every back end on it shares, and whether it still works.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use riffle_ops::Error;
use wgpu::Features;

use crate::shader::{Kernel, Source};
use crate::{Activity, Adapter, Extras};

/// Kernels count bytes in 32 bits.
const LARGEST_BINDING: u64 = (1 << 31) - 256;
/// Larger buffers get memory of their own, so that what is planned is what is taken.
const BLOCK_BYTES: u64 = 4 << 20;

/// Cheap to clone: clones are the same device.
#[derive(Clone)]
pub struct Device {
    pub(crate) raw: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    adapter: Adapter,
    extras: Extras,
    binding_bytes: usize,
    /// The first error that no caller was there to take. Nothing on the device is trusted after it.
    failure: Arc<OnceLock<String>>,
    kernels: Arc<Mutex<HashMap<Source, Kernel>>>,
    activity: Arc<Mutex<Activity>>,
}

impl Device {
    /// `extras` are those of the adapter, or fewer.
    pub fn open(adapter: &Adapter, extras: Extras) -> Result<Self, Error> {
        if let Some(need) = adapter.lack() {
            return Err(Error::Unavailable(format!("{} lacks {need}", adapter.name())));
        }
        let mut features = Features::IMMEDIATES | adapter.raw.features() & Features::TIMESTAMP_QUERY;
        features.set(Features::SUBGROUP, extras.subgroups);
        features.set(Features::SHADER_F16, extras.f16);
        features.set(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, extras.matrices.is_some());
        let limits = adapter.raw.limits();
        let binding_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        let request = adapter.raw.request_device(&wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: limits,
            // SAFETY: the only one is cooperative matrices, which are used within workgroup arrays.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::Manual {
                suballocated_device_memory_block_size: BLOCK_BYTES..BLOCK_BYTES,
            },
            ..wgpu::DeviceDescriptor::default()
        });
        let (raw, queue) = pollster::block_on(request)
            .map_err(|cause| Error::Unavailable(format!("cannot open {}: {cause}", adapter.name())))?;

        let failure = Arc::<OnceLock<String>>::default();
        let (on_error, on_loss) = (failure.clone(), failure.clone());
        raw.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(one_line(&error)))));
        raw.set_device_lost_callback(move |reason, message| {
            drop(on_loss.set(if message.is_empty() {
                format!("{reason:?}").to_lowercase()
            } else {
                message
            }));
        });
        Ok(Self {
            raw,
            queue,
            adapter: adapter.clone(),
            extras,
            binding_bytes: binding_bytes.min(LARGEST_BINDING) as usize,
            failure,
            kernels: Arc::default(),
            activity: Arc::default(),
        })
    }

    /// This device if it still works, else the same GPU opened anew.
    pub fn recovered(&self) -> Result<Self, Error> {
        if self.check().is_ok() {
            return Ok(self.clone());
        }
        let is_same =
            |other: &Adapter| other.name() == self.adapter.name() && other.driver() == self.adapter.driver();
        let adapter = Adapter::all().into_iter().find(is_same);
        let adapter =
            adapter.ok_or_else(|| Error::Unavailable(format!("{} is gone", self.adapter.name())))?;
        Ok(Self::open(&adapter, self.extras)?.with_bindings_up_to(self.binding_bytes))
    }

    /// Behaves as a device whose buffers can be no larger than this.
    pub fn with_bindings_up_to(self, bytes: usize) -> Self {
        Self { binding_bytes: bytes.min(self.binding_bytes), ..self }
    }

    /// Ends it as a reset of its driver would.
    pub fn destroy(&self) {
        self.raw.destroy();
    }

    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    pub fn extras(&self) -> Extras {
        self.extras
    }

    /// What has run since the last call. With `times_kernels`, the next will have each kernel's time, if
    /// the device has a clock; that slows the steps down.
    pub fn take_activity(&self, times_kernels: bool) -> Activity {
        let is_timing = times_kernels && self.raw.features().contains(Features::TIMESTAMP_QUERY);
        std::mem::replace(&mut self.activity(), Activity { is_timing, ..Activity::default() })
    }

    pub(crate) fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn binding_bytes(&self) -> usize {
        self.binding_bytes
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.failure.get().map_or(Ok(()), |cause| Err(Error::Lost(cause.clone())))
    }

    pub(crate) fn fail(&self, cause: String) {
        drop(self.failure.set(cause));
    }

    /// Waits for all that has been submitted.
    pub(crate) fn wait(&self) -> Result<(), String> {
        // wgpu panics if the device is lost during the wait.
        match catch_unwind(AssertUnwindSafe(|| self.raw.poll(wgpu::PollType::wait_indefinitely()))) {
            Ok(outcome) => outcome.map(drop).map_err(|error| error.to_string()),
            Err(_) => Err("it stopped answering".into()),
        }
    }

    /// Takes the errors of `work`, which would otherwise end the device.
    pub(crate) fn attempt<T>(&self, work: impl FnOnce() -> T) -> Result<T, String> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Validation, Internal, OutOfMemory].map(|filter| self.raw.push_error_scope(filter));
        let made = work();
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        errors.first().map_or(Ok(made), |error| Err(one_line(error)))
    }

    pub(crate) fn kernel(&self, source: Source) -> Result<Kernel, Error> {
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(kernel) = kernels.get(&source) {
            return Ok(kernel.clone());
        }
        let kernel = self.attempt(|| Kernel::compile(self, &source)).map_err(|cause| {
            Error::Unavailable(format!("the GPU cannot compile the kernel `{}`: {cause}", source.name()))
        })?;
        Ok(kernels.entry(source).or_insert(kernel).clone())
    }
}

fn one_line(error: &wgpu::Error) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}
