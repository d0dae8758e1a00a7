//! A lock on the memory that is set aside for decoding one file. Urgent callers get it first.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread;
use std::time::Duration;

use crate::{Interrupted, Permit};

/// How soon a waiting thread notices that its permit is cancelled.
pub const POLL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct DecodeLock {
    held: Mutex<()>,
    urgent_waiters: AtomicUsize,
}

impl DecodeLock {
    /// Waits behind every urgent caller.
    pub fn take(&self, permit: &Permit) -> Result<MutexGuard<'_, ()>, Interrupted> {
        loop {
            permit.check()?;
            match self.held.try_lock() {
                Ok(guard) if !self.is_needed_urgently() => return Ok(guard),
                Err(TryLockError::Poisoned(_)) => self.held.clear_poison(),
                _ => {}
            }
            thread::sleep(POLL);
        }
    }

    /// For the engine's thread, which every request waits for.
    pub fn take_urgently(&self) -> MutexGuard<'_, ()> {
        self.urgent_waiters.fetch_add(1, Relaxed);
        let guard = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        self.urgent_waiters.fetch_sub(1, Relaxed);
        guard
    }

    /// Whether an urgent caller waits, so that a holder that can start again later should stop now.
    pub fn is_needed_urgently(&self) -> bool {
        self.urgent_waiters.load(Relaxed) > 0
    }
}
