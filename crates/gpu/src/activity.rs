//! What a device has been asked to do, how long its kernels took, and whether it has failed.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use crate::executor::Dispatch;

/// The state that a device shares with its executor.
#[derive(Default)]
pub struct DeviceStatus {
    /// The first error that no caller was there to take. Nothing on the device is trusted after it.
    pub failure: OnceLock<String>,
    /// Set by a simulated reset, for the next call to the GPU to find.
    pub is_destroyed: AtomicBool,
    activity: Mutex<Activity>,
}

#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub dispatches: usize,
    pub submissions: usize,
    /// Times that the host has waited for the device.
    pub waits: usize,
    pub bytes_sent: usize,
    pub bytes_read: usize,
    /// The bytes of weights, KV cache or recurrent state that kernels have read or written.
    pub bytes_moved: usize,
    /// The bind groups that wgpu had to make.
    pub bind_groups: usize,
    /// The CUDA graphs that had to be built, and the launches of any.
    pub graphs_built: usize,
    pub graph_launches: usize,
    /// Each kernel's time, by its name. Empty unless kernels were timed.
    pub kernels: BTreeMap<String, KernelTime>,
    pub(crate) is_timing: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct KernelTime {
    pub dispatches: usize,
    pub time: Duration,
    /// The bytes of weights, KV cache or recurrent state that the kernel read or wrote.
    pub bytes: usize,
}

impl DeviceStatus {
    pub fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn fail(&self, cause: String) {
        drop(self.failure.set(cause));
    }
}

impl Activity {
    pub(crate) fn count_submission(&mut self, dispatches: usize) {
        self.submissions += 1;
        self.dispatches += dispatches;
    }

    pub(crate) fn count_wait(&mut self, bytes_sent: usize, bytes_read: usize) {
        self.waits += 1;
        self.bytes_sent += bytes_sent;
        self.bytes_read += bytes_read;
    }

    pub(crate) fn count_time(&mut self, dispatch: &Dispatch, time: Duration) {
        let kernel = self.kernels.entry(dispatch.pipeline.name.clone()).or_default();
        kernel.dispatches += 1;
        kernel.time += time;
        kernel.bytes += dispatch.work.bytes;
    }
}
