//! An open GPU: what every back end on it shares, and whether it still works.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use riffle_formats::DType;
use riffle_ops::Error;

use crate::activity::DeviceStatus;
use crate::executor::{Executor, Purpose};
use crate::kernel::{Kernel, Pipeline, Source};
use crate::matrix::NATIVE_TYPES;
use crate::trial::Verdicts;
use crate::{Activity, Adapter, Extras};

/// Kernels count bytes in 32 bits.
const LARGEST_BINDING: u64 = (1 << 31) - 256;
/// How long a submission should take. macOS ends work that delays the display, and Windows resets a GPU
/// that spends two seconds on one.
const SUBMISSION_TIME: Duration = Duration::from_millis(50);
/// Each loss of the device halves the submission time, down to this.
const LEAST_SUBMISSION_TIME: Duration = Duration::from_millis(5);

/// Cheap to clone: clones are the same device.
#[derive(Clone)]
pub struct Device {
    kernels: Arc<Mutex<HashMap<Source, Kernel>>>,
    /// Each kernel of the latest commands that had any.
    last_run: Arc<Mutex<Vec<Arc<Pipeline>>>>,
    executor: Arc<dyn Executor>,
    status: Arc<DeviceStatus>,
    adapter: Adapter,
    extras: Extras,
    binding_bytes: usize,
    submission_time: Duration,
    weights_purpose: Purpose,
    has_only_native_types: bool,
    verdicts: Arc<Mutex<Verdicts>>,
}

impl Device {
    /// `extras` are those of the adapter, or fewer.
    pub fn open(adapter: &Adapter, extras: Extras) -> Result<Self, Error> {
        if let Some(need) = adapter.lack() {
            return Err(Error::Unavailable(format!("{} lacks {need}", adapter.name())));
        }
        let status = Arc::default();
        let executor = (adapter.driver.open(extras, &status))
            .map_err(|cause| Error::Unavailable(format!("cannot open {}: {cause}", adapter.name())))?;
        Ok(Self {
            kernels: Arc::default(),
            last_run: Arc::default(),
            executor,
            status,
            adapter: adapter.clone(),
            extras,
            binding_bytes: adapter.info.binding_bytes.min(LARGEST_BINDING) as usize,
            submission_time: SUBMISSION_TIME,
            weights_purpose: Purpose::Weights,
            has_only_native_types: !adapter.info.runs_wgsl,
            verdicts: Arc::default(),
        })
    }

    /// This device if it still works, else the same GPU opened anew, with shorter submissions in case a
    /// long one was the cause.
    pub fn recovered(&self) -> Result<Self, Error> {
        if self.check().is_ok() {
            return Ok(self.clone());
        }
        let is_same = |other: &Adapter| {
            [other.name(), other.driver(), &other.info.pci_address]
                == [self.adapter.name(), self.adapter.driver(), &self.adapter.info.pci_address]
                && other.extras() == self.adapter.extras()
        };
        let adapter = Adapter::all().iter().flat_map(Adapter::with_fallbacks).find(is_same);
        let adapter =
            adapter.ok_or_else(|| Error::Unavailable(format!("{} is gone", self.adapter.name())))?;
        let Self { kernels, last_run, executor, status, adapter, .. } = Self::open(&adapter, self.extras)?;
        let submission_time = (self.submission_time / 2).max(LEAST_SUBMISSION_TIME);
        Ok(Self { kernels, last_run, executor, status, adapter, submission_time, ..self.clone() })
    }

    /// Behaves as a device whose buffers can be no larger than this.
    pub fn with_bindings_up_to(self, bytes: usize) -> Self {
        Self { binding_bytes: bytes.min(self.binding_bytes), ..self }
    }

    /// Behaves as a card, whose memory the host cannot write.
    pub fn with_staged_weights(self) -> Self {
        Self { weights_purpose: Purpose::StagedWeights, ..self }
    }

    pub fn with_submission_time(self, submission_time: Duration) -> Self {
        Self { submission_time, ..self }
    }

    /// A device with native kernels then offers only their types, so that the conformance suite holds it to
    /// their one order of sums.
    pub fn with_only_native_types(self) -> Self {
        Self { has_only_native_types: self.extras.native.is_some(), ..self }
    }

    pub fn submission_time(&self) -> Duration {
        self.submission_time
    }

    pub fn has_type(&self, dtype: DType) -> bool {
        !self.has_only_native_types || NATIVE_TYPES.contains(&dtype)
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

    /// Ends the device as a reset of its driver would: nothing notices until the next call to the GPU.
    pub fn destroy(&self) {
        self.executor.destroy();
        self.status.is_destroyed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_destroyed(&self) -> bool {
        self.status.is_destroyed.load(Ordering::Relaxed)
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
        let is_timing = times_kernels && self.executor.has_clock();
        std::mem::replace(&mut self.activity(), Activity { is_timing, ..Activity::default() })
    }

    pub(crate) fn executor(&self) -> &Arc<dyn Executor> {
        &self.executor
    }

    pub(crate) fn activity(&self) -> MutexGuard<'_, Activity> {
        self.status.activity()
    }

    pub(crate) fn last_run(&self) -> MutexGuard<'_, Vec<Arc<Pipeline>>> {
        lock(&self.last_run)
    }

    pub(crate) fn weights_purpose(&self) -> Purpose {
        self.weights_purpose
    }

    pub(crate) fn binding_bytes(&self) -> usize {
        self.binding_bytes
    }

    /// Whether every product and attention is native, and none left to tensor operations.
    pub(crate) fn has_one_order(&self) -> bool {
        self.has_only_native_types && !self.extras.tensors && self.verdicts().refusals.is_empty()
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.status.failure.get().map_or(Ok(()), |cause| Err(Error::Lost(cause.clone())))
    }

    pub(crate) fn fail(&self, cause: String) {
        self.status.fail(cause);
    }

    /// The form of a kernel that this device runs. `source` gives the kernel's text for a set of extras, and
    /// is called with the extras that the kernel has not been refused.
    pub(crate) fn form(&self, source: &impl Fn(Extras) -> Source) -> Result<Source, Error> {
        let name = source(self.extras).name().to_owned();
        let extras = self.verdicts().allowed(&name, self.extras);
        let form = source(extras).form(extras, self.adapter.info.runs_wgsl);
        form.ok_or_else(|| Error::Unavailable(format!("there is no native kernel `{name}`")))
    }

    /// Compiles a kernel's [form](Self::form). An extra with which it does not compile is refused here.
    pub(crate) fn kernel(&self, source: impl Fn(Extras) -> Source) -> Result<Kernel, Error> {
        loop {
            let source = self.form(&source)?;
            if let Some(kernel) = lock(&self.kernels).get(&source) {
                return Ok(kernel.clone());
            }
            let cause = match self.executor.compile(&source).map(|handle| Kernel::new(&source, handle)) {
                Ok(kernel) => return Ok(lock(&self.kernels).entry(source).or_insert(kernel).clone()),
                Err(cause) => cause,
            };
            self.check()?;
            let name = source.name();
            let Some(extra) = source.extras().highest() else {
                return Err(Error::Unavailable(format!(
                    "the GPU cannot compile the kernel `{name}`: {cause}"
                )));
            };
            self.verdicts().refuse(name, extra, format!("it does not compile: {cause}"));
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
