//! An open GPU: what every back end on it shares, and whether it still works.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use riffle_ops::Error;
use wgpu::Features;

use crate::shader::{Kernel, Pipeline, Source};
use crate::trial::Verdicts;
use crate::{Activity, Adapter, Extras};

/// Kernels count bytes in 32 bits.
const LARGEST_BINDING: u64 = (1 << 31) - 256;
/// Larger buffers get memory of their own, so that what is planned is what is taken.
const BLOCK_BYTES: u64 = 4 << 20;
/// How long a submission should take. macOS ends work that delays the display, and Windows resets a GPU
/// that spends two seconds on one.
const SUBMISSION_TIME: Duration = Duration::from_millis(50);
/// Each loss of the device halves that, down to this.
const LEAST_SUBMISSION_TIME: Duration = Duration::from_millis(5);

/// Cheap to clone: clones are the same device.
#[derive(Clone)]
pub struct Device {
    pub(crate) raw: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    adapter: Adapter,
    extras: Extras,
    binding_bytes: usize,
    submission_time: Duration,
    /// Whether weights are written where they will stay, instead of through a staging buffer.
    maps_weights: bool,
    verdicts: Arc<Mutex<Verdicts>>,
    /// The first error that no caller was there to take. Nothing on the device is trusted after it.
    failure: Arc<OnceLock<String>>,
    kernels: Arc<Mutex<HashMap<Source, Kernel>>>,
    activity: Arc<Mutex<Activity>>,
    /// Each kernel of the latest commands that had any.
    last_run: Arc<Mutex<Vec<Arc<Pipeline>>>>,
}

impl Device {
    /// `extras` are those of the adapter, or fewer.
    pub fn open(adapter: &Adapter, extras: Extras) -> Result<Self, Error> {
        if let Some(need) = adapter.lack() {
            return Err(Error::Unavailable(format!("{} lacks {need}", adapter.name())));
        }
        let mut optional = Features::TIMESTAMP_QUERY | Features::PASSTHROUGH_SHADERS;
        optional.set(Features::MAPPABLE_PRIMARY_BUFFERS, adapter.shares_host_memory());
        let mut features = Features::IMMEDIATES | adapter.raw.features() & optional;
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
            submission_time: SUBMISSION_TIME,
            maps_weights: adapter.maps_its_memory() && features.contains(Features::MAPPABLE_PRIMARY_BUFFERS),
            verdicts: Arc::default(),
            failure,
            kernels: Arc::default(),
            activity: Arc::default(),
            last_run: Arc::default(),
        })
    }

    /// This device if it still works, else the same GPU opened anew, with shorter submissions in case a
    /// long one was the cause.
    pub fn recovered(&self) -> Result<Self, Error> {
        if self.check().is_ok() {
            return Ok(self.clone());
        }
        let is_same =
            |other: &Adapter| other.name() == self.adapter.name() && other.driver() == self.adapter.driver();
        let adapter = Adapter::all().into_iter().find(is_same);
        let adapter =
            adapter.ok_or_else(|| Error::Unavailable(format!("{} is gone", self.adapter.name())))?;
        Ok(Self {
            binding_bytes: self.binding_bytes,
            submission_time: (self.submission_time / 2).max(LEAST_SUBMISSION_TIME),
            maps_weights: self.maps_weights,
            verdicts: self.verdicts.clone(),
            ..Self::open(&adapter, self.extras)?
        })
    }

    /// Behaves as a device whose buffers can be no larger than this.
    pub fn with_bindings_up_to(self, bytes: usize) -> Self {
        Self { binding_bytes: bytes.min(self.binding_bytes), ..self }
    }

    /// Behaves as a card, whose memory the host cannot write.
    pub fn with_staged_weights(self) -> Self {
        Self { maps_weights: false, ..self }
    }

    pub fn with_submission_time(self, submission_time: Duration) -> Self {
        Self { submission_time, ..self }
    }

    pub fn submission_time(&self) -> Duration {
        self.submission_time
    }

    /// What the [trial](crate::trial) has found so far. A back end's kernels follow them as it loads.
    pub fn verdicts(&self) -> MutexGuard<'_, Verdicts> {
        lock(&self.verdicts)
    }

    /// The names of the kernels that ran last, for the report of a wrong result.
    pub fn last_kernels(&self) -> Vec<String> {
        let mut names = Vec::new();
        for Pipeline { name, .. } in self.last_run().iter().map(Arc::as_ref) {
            names.extend((!names.contains(name)).then(|| name.clone()));
        }
        names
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
        lock(&self.activity)
    }

    pub(crate) fn last_run(&self) -> MutexGuard<'_, Vec<Arc<Pipeline>>> {
        lock(&self.last_run)
    }

    pub(crate) fn maps_weights(&self) -> bool {
        self.maps_weights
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

    /// Waits for a submission, or else for all of them.
    pub(crate) fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<(), String> {
        let wait = wgpu::PollType::Wait { submission_index, timeout: None };
        // wgpu panics if the device is lost during the wait.
        match catch_unwind(AssertUnwindSafe(|| self.raw.poll(wait))) {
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

    /// `source` gives a kernel's text for a set of extras. It is compiled with those that it has not been
    /// refused, and an extra with which it does not compile is refused here.
    pub(crate) fn kernel(&self, source: impl Fn(Extras) -> Source) -> Result<Kernel, Error> {
        let name = source(self.extras).name().to_owned();
        loop {
            let extras = self.verdicts().allowed(&name, self.extras);
            let source = source(extras).within(extras);
            if let Some(kernel) = lock(&self.kernels).get(&source) {
                return Ok(kernel.clone());
            }
            let cause = match self.attempt(|| Kernel::compile(self, &source)).flatten() {
                Ok(kernel) => return Ok(lock(&self.kernels).entry(source).or_insert(kernel).clone()),
                Err(cause) => cause,
            };
            self.check()?;
            let Some(extra) = source.extras().highest() else {
                return Err(Error::Unavailable(format!(
                    "the GPU cannot compile the kernel `{name}`: {cause}"
                )));
            };
            self.verdicts().refuse(&name, extra, format!("it does not compile: {cause}"));
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn one_line(error: &wgpu::Error) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}
