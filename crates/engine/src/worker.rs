//! The engine's thread: the one place where scheduler, model and clock meet.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use riffle_model::Model;

use crate::Failure;
use crate::scheduler::{Batch, Scheduler, Sequence};

/// One failed step may be a request's doing; this many in a row mean that the model is broken.
const FAILURES_TO_GIVE_UP: usize = 3;

pub struct Worker {
    pub model: Box<dyn Model>,
    pub scheduler: Scheduler,
    pub arrivals: mpsc::Receiver<Sequence>,
    pub stopped: Arc<AtomicBool>,
}

impl Worker {
    pub fn run(mut self) {
        let last_failure = self.serve();
        self.stopped.store(true, Ordering::Relaxed);
        self.scheduler.fail_all(&last_failure);
        // Until the handle is dropped: a request may have slipped in as the engine stopped.
        for mut sequence in self.arrivals {
            sequence.fail(last_failure.clone());
        }
    }

    /// Returns what to tell the requests that are still open.
    fn serve(&mut self) -> Failure {
        let mut batch = Batch::new(self.model.capacity());
        let epoch = Instant::now();
        let mut failures = 0;
        while self.receive() {
            self.scheduler.plan(&mut batch, epoch.elapsed());
            if batch.is_empty() {
                continue;
            }
            match self.forward(&mut batch) {
                Ok(()) => {
                    failures = 0;
                    self.scheduler.apply(&mut batch, epoch.elapsed());
                }
                Err(cause) => {
                    tracing::error!("a step failed: {cause}");
                    failures += 1;
                    if failures == FAILURES_TO_GIVE_UP {
                        return Failure::Engine(cause);
                    }
                    self.scheduler.fail_running(&Failure::Engine(cause));
                }
            }
        }
        Failure::Engine("it was shut down".into())
    }

    /// Queues new requests, sleeping until there is work. False once the handle is gone.
    fn receive(&mut self) -> bool {
        let awaited = if self.scheduler.is_idle() { self.arrivals.recv().ok() } else { None };
        for sequence in awaited.into_iter().chain(self.arrivals.try_iter()) {
            self.scheduler.enqueue(sequence);
        }
        !self.stopped.load(Ordering::Relaxed)
    }

    fn forward(&mut self, batch: &mut Batch) -> Result<(), String> {
        // Nothing half-written is read again: its sequences fail, and a new one starts from nothing.
        match catch_unwind(AssertUnwindSafe(|| batch.run(self.model.as_mut()))) {
            Ok(result) => result.map_err(|error| error.to_string()),
            Err(panic) => Err(message(panic.as_ref()).to_owned()),
        }
    }
}

fn message(panic: &dyn Any) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("the model panicked")
}
