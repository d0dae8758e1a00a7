//! Starts afresh after a failure that is no one request's doing, or stops for good if a model's file has changed.

use std::time::Duration;

use super::{Message, Worker};
use crate::panics::catch_panic;
use crate::scheduler::{Batch, Scheduler};
use crate::{Busy, Failure, Stats};

/// Before each try at loading the model. A device that was reset needs a moment.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(2)];

impl Worker {
    /// Fails the open requests, and drops the model with all of the cache that is not on disk.
    /// Gives nothing if the model cannot be loaded again, its files have changed, or the engine is shut down meanwhile.
    pub(super) fn restart(self, cause: String) -> Option<Self> {
        let Self { mut model_slot, scheduler, messages, shared, settings, .. } = self;
        let failure = match settings.check_files() {
            Err(change) => Failure::ModelChanged(change),
            Ok(()) if model_slot.can_reload() => Failure::Restarting(cause),
            Ok(()) => Failure::Engine(cause),
        };
        let can_reload = matches!(failure, Failure::Restarting(_));
        tracing::error!("{failure}");

        let stats = catch_panic(|| Ok(scheduler.stats())).unwrap_or_else(|_| shared.lock().stats.clone());
        {
            let mut status = shared.lock();
            status.is_restarting = can_reload;
            status.is_stopped |= !can_reload;
            status.fail_open_requests(stats);
        }
        let reject = |message| match message {
            Message::Request(sequence) => sequence.abandon(&failure),
            Message::Release(answer) => _ = answer.send(Err(Busy)),
            Message::Stop => {}
        };
        scheduler.into_requests().for_each(|sequence| sequence.abandon(&failure));
        messages.try_iter().for_each(reject);
        // A broken model may panic even as it is dropped.
        _ = catch_panic(|| {
            model_slot.release();
            Ok(())
        });

        for pause in PAUSES {
            if let Ok(message) = messages.recv_timeout(pause) {
                reject(message);
            }
            if shared.lock().is_stopped {
                return None;
            }
            match model_slot.reload() {
                Ok(model) => {
                    let (scheduler, batch) = (Scheduler::new(model, &settings), Batch::new(model.capacity()));
                    let mut status = shared.lock();
                    let stats = &status.stats;
                    status.stats = Stats { restarts: stats.restarts + 1, is_loaded: true, ..stats.clone() };
                    status.is_restarting = false;
                    let scheduler = scheduler.inheriting(status.stats.clone());
                    drop(status);
                    tracing::info!("The engine has restarted");
                    return Some(Self { model_slot, scheduler, batch, messages, shared, settings });
                }
                Err(cause) => tracing::error!("the model cannot be loaded again: {cause}"),
            }
        }
        None
    }
}
