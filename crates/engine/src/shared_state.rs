//! The state that an `Engine` shares with its worker thread. The lock is never held during a step.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::Stats;

pub struct SharedState {
    epoch: Instant,
    status: Mutex<EngineStatus>,
}

pub struct EngineStatus {
    pub stats: Stats,
    /// Requests are sent under the lock, and only while this is false, so none can arrive after the worker
    /// has drained its channel.
    pub is_stopped: bool,
    /// Refuses new requests, as `is_stopped` does.
    pub is_restarting: bool,
}

impl SharedState {
    pub fn new(stats: Stats) -> Self {
        Self {
            epoch: Instant::now(),
            status: Mutex::new(EngineStatus { stats, is_stopped: false, is_restarting: false }),
        }
    }

    pub fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    pub fn lock(&self) -> MutexGuard<'_, EngineStatus> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Replaces the statistics, except the counts that `Engine::submit` keeps.
    pub fn publish(&self, stats: Stats) {
        let old = &mut self.lock().stats;
        *old = Stats { submitted: old.submitted, refused: old.refused, ..stats };
    }
}

impl EngineStatus {
    /// Takes the last `stats` of a scheduler that was dropped with its cache, and counts every request that
    /// was still open as failed.
    pub fn fail_open_requests(&mut self, stats: Stats) {
        let Stats { submitted, refused, .. } = self.stats;
        self.stats = Stats {
            submitted,
            refused,
            failed: submitted - stats.completed - stats.cancelled,
            running: 0,
            pages_running: 0,
            pages_cached: 0,
            snapshots: 0,
            snapshot_bytes: 0,
            is_loaded: false,
            ..stats
        };
    }

    /// Requests running, waiting, or on their way to the scheduler.
    pub fn open(&self) -> usize {
        let Stats { submitted, completed, cancelled, failed, .. } = self.stats;
        (submitted - completed - cancelled - failed) as usize
    }
}
