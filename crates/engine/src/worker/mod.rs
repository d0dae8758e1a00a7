//! The engine's thread: the one place where scheduler, model and clock meet.

mod restart;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::cache::WriteBudget;
use crate::model_slot::ModelSlot;
use crate::panics::catch_panic;
use crate::scheduler::{Batch, Scheduler, Sequence};
use crate::shared_state::SharedState;
use crate::step_context::StepContext;
use crate::{Busy, Failure, Settings, Stats};

/// One failed step may be a request's doing; this many in a row mean that the model is broken.
const FAILURES_TO_RESTART: usize = 3;
/// For writing the cache to disk before the model goes.
const FLUSH_LIMIT: Duration = Duration::from_secs(6);
/// No caller waits for an idle release, so it has time to write a long conversation to a slow disk.
const IDLE_FLUSH_LIMIT: Duration = Duration::from_secs(300);
/// About as much as can be copied out without delaying a stream, or a new request, noticeably.
const WRITE_BETWEEN_STEPS: WriteBudget = WriteBudget { bytes: 2 << 20, max_wait: Duration::ZERO };
const WRITE_WHILE_IDLE: WriteBudget = WriteBudget { bytes: 4 << 20, max_wait: Duration::from_millis(5) };

pub enum Message {
    Request(Box<Sequence>),
    Release(mpsc::Sender<Result<(), Busy>>),
    /// Only wakes the worker, which then reads `is_stopped` in the shared state.
    Stop,
}

pub struct Worker {
    pub model_slot: ModelSlot,
    pub scheduler: Scheduler,
    pub batch: Batch,
    pub messages: mpsc::Receiver<Message>,
    pub shared: Arc<SharedState>,
    pub settings: Settings,
}

impl Worker {
    pub fn run(mut self) {
        while let Err(cause) = catch_panic(|| self.serve()) {
            match self.restart(cause) {
                Some(restarted) => self = restarted,
                None => return,
            }
        }
        let shut_down = |()| Failure::Engine("it was shut down".into());
        let failure = self.settings.check_files().map_or_else(Failure::ModelChanged, shut_down);
        while let Ok(message) = self.messages.try_recv() {
            if let Message::Request(sequence) = message {
                self.scheduler.enqueue(*sequence);
            }
        }
        self.with_model(|scheduler, ctx| scheduler.interrupt_running(&failure, ctx));
        self.scheduler.fail_waiting(&failure);
        self.publish();
        if self.scheduler.cache.is_persistent() {
            self.with_model(|scheduler, ctx| scheduler.cache.flush(FLUSH_LIMIT, || false, ctx));
        }
    }

    /// Returns when the engine is stopped, or with the cause when it needs a restart or a file has changed.
    fn serve(&mut self) -> Result<(), String> {
        let (mut failures, mut last_busy) = (0, self.shared.now());
        loop {
            self.abandon_if_lost();
            let release_at = self.settings.idle_release.and_then(|idle| last_busy.checked_add(idle));
            let release_at = release_at.filter(|_| self.model_slot.can_release());
            self.receive(release_at);
            if self.shared.lock().is_stopped {
                return Ok(());
            }
            if self.scheduler.is_idle() {
                self.with_model(|scheduler, ctx| scheduler.cache.write_behind(WRITE_WHILE_IDLE, ctx));
                if release_at.is_some_and(|due| due <= self.shared.now()) {
                    self.release(IDLE_FLUSH_LIMIT);
                }
                continue;
            }
            self.reload_if_released()?;
            match self.step() {
                Ok(has_run) => failures *= usize::from(!has_run),
                Err(cause) => {
                    self.settings.check_files()?;
                    tracing::error!("a step failed: {cause}");
                    let failure = Failure::Engine(cause.clone());
                    // A request that resets a GPU, and is sent again and again, must not stop the server.
                    if self.is_lost() {
                        self.with_model(|scheduler, ctx| scheduler.fail_running(&failure, ctx));
                    } else {
                        failures += 1;
                        self.with_model(|scheduler, ctx| scheduler.fail_or_isolate_running(&failure, ctx));
                    }
                    if failures == FAILURES_TO_RESTART {
                        return Err(cause);
                    }
                }
            }
            self.publish();
            self.with_model(|scheduler, ctx| scheduler.cache.write_behind(WRITE_BETWEEN_STEPS, ctx));
            last_busy = self.shared.now();
        }
    }

    /// Handles the pending messages. With no request open, sleeps until one comes or a write or release is
    /// due.
    fn receive(&mut self, release_at: Option<Duration>) {
        let mut awaited = None;
        if self.scheduler.is_idle() {
            let write_at = self.scheduler.cache.next_write().filter(|_| self.model_slot.is_loaded());
            let due = write_at.into_iter().chain(release_at).min().unwrap_or(Duration::MAX);
            awaited = self.messages.recv_timeout(due.saturating_sub(self.shared.now())).ok();
        }
        while let Some(message) = awaited.take().or_else(|| self.messages.try_recv().ok()) {
            match message {
                Message::Request(sequence) => self.scheduler.enqueue(*sequence),
                Message::Release(answer) if !self.scheduler.is_idle() => _ = answer.send(Err(Busy)),
                Message::Release(answer) => {
                    _ = answer.send(if self.release(FLUSH_LIMIT) { Ok(()) } else { Err(Busy) });
                }
                Message::Stop => {}
            }
        }
    }

    /// Says whether the model ran.
    fn step(&mut self) -> Result<bool, String> {
        let Some(model) = self.model_slot.model() else { return Ok(false) };
        let clock = || self.shared.now();
        self.scheduler.plan(&mut self.batch, &mut StepContext { model, now: clock() }, &clock);
        self.shared.publish(Stats { is_loaded: true, ..self.scheduler.stats() });
        self.scheduler.emit_finished();
        if self.batch.is_empty() {
            return Ok(false);
        }
        let began = clock();
        catch_panic(|| self.batch.run(model).map_err(|error| error.to_string()))?;
        let took = clock() - began;
        self.settings.check_files()?;
        self.scheduler.apply(&mut self.batch, took, &mut StepContext { model, now: clock() }, &clock);
        Ok(true)
    }

    /// Releases the model. False if a request came meanwhile, which would only have it loaded again.
    fn release(&mut self, flush_limit: Duration) -> bool {
        if !self.model_slot.can_release() {
            return true;
        }
        let shared = Arc::clone(&self.shared);
        let is_cancelled = || {
            let status = shared.lock();
            status.open() > 0 || status.is_stopped
        };
        self.with_model(|scheduler, ctx| scheduler.cache.flush(flush_limit, is_cancelled, ctx));
        if is_cancelled() {
            return false;
        }
        self.with_model(|scheduler, ctx| scheduler.cache.swap_out(ctx));
        self.model_slot.release();
        self.publish();
        tracing::info!("Released the model until the next request");
        true
    }

    /// Whether the model's device is lost, and the model can be loaded again.
    fn is_lost(&mut self) -> bool {
        self.model_slot.can_release() && self.model_slot.model().is_some_and(|model| model.is_lost())
    }

    /// Drops a model whose device is lost, which a step or an export may be the first to notice. Only the
    /// disk tier of the cache survives.
    fn abandon_if_lost(&mut self) {
        if !self.is_lost() {
            return;
        }
        let failure = Failure::Engine("the GPU was lost".into());
        self.with_model(|scheduler, ctx| scheduler.fail_running(&failure, ctx));
        self.scheduler.cache.forget_resident();
        self.model_slot.release();
        self.publish();
        tracing::warn!("the GPU was lost; the next request loads the model again");
    }

    /// If loading fails, so do the waiting requests, and the next request tries again. The only error
    /// returned is that a file has changed.
    fn reload_if_released(&mut self) -> Result<(), String> {
        if self.model_slot.is_loaded() {
            return Ok(());
        }
        self.settings.check_files()?;
        let reloaded = self.model_slot.reload();
        self.settings.check_files()?;
        match reloaded {
            Ok(model) => self.scheduler.cache.swap_in(model),
            Err(cause) => {
                let cause = format!("the model cannot be loaded again: {cause}");
                tracing::error!("{cause}");
                self.scheduler.fail_waiting(&Failure::Engine(cause));
            }
        }
        Ok(())
    }

    fn publish(&mut self) {
        self.shared.publish(Stats { is_loaded: self.model_slot.is_loaded(), ..self.scheduler.stats() });
        self.scheduler.emit_finished();
    }

    fn with_model(&mut self, work: impl FnOnce(&mut Scheduler, &mut StepContext)) {
        if let Some(model) = self.model_slot.model() {
            work(&mut self.scheduler, &mut StepContext { model, now: self.shared.now() });
        }
    }
}
