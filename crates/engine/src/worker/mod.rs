//! The engine's thread: the one place where scheduler, model and clock meet.

mod restart;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::board::Board;
use crate::cache::{Effort, World};
use crate::residence::{Residence, contain};
use crate::scheduler::{Batch, Scheduler, Sequence};
use crate::{Busy, Failure, Settings, Stats};

/// One failed step may be a request's doing; this many in a row mean that the model is broken.
const FAILURES_TO_RESTART: usize = 3;
/// For writing the cache to disk before the model goes.
const FLUSH_LIMIT: Duration = Duration::from_secs(6);
/// Nobody waits for the same before an idle release, so it can see a long conversation onto a slow disk.
const IDLE_FLUSH_LIMIT: Duration = Duration::from_secs(300);
/// Each is about as much as can be copied out without a stream, or a new request, noticing.
const WRITE_BETWEEN_STEPS: Effort = Effort { bytes: 2 << 20, patience: Duration::ZERO };
const WRITE_WHILE_IDLE: Effort = Effort { bytes: 4 << 20, patience: Duration::from_millis(5) };

pub enum Message {
    Request(Box<Sequence>),
    Release(mpsc::Sender<Result<(), Busy>>),
    /// Only wakes the worker: the board says that it is stopped.
    Stop,
}

pub struct Worker {
    pub residence: Residence,
    pub scheduler: Scheduler,
    pub batch: Batch,
    pub messages: mpsc::Receiver<Message>,
    pub board: Arc<Board>,
    pub settings: Settings,
}

impl Worker {
    pub fn run(mut self) {
        while let Err(cause) = contain(|| self.serve()) {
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
        self.with_model(|scheduler, world| scheduler.interrupt_running(&failure, world));
        self.scheduler.fail_waiting(&failure);
        self.publish();
        if self.scheduler.cache.is_persistent() {
            self.with_model(|scheduler, world| scheduler.cache.flush(FLUSH_LIMIT, || false, world));
        }
    }

    /// Returns when it is stopped, or with the cause when it needs a restart or a file has changed.
    fn serve(&mut self) -> Result<(), String> {
        let (mut failures, mut last_busy) = (0, self.board.now());
        loop {
            self.abandon_if_lost();
            let release_at = self.settings.idle_release.and_then(|idle| last_busy.checked_add(idle));
            let release_at = release_at.filter(|_| self.residence.can_release());
            self.receive(release_at);
            if self.board.lock().is_stopped {
                return Ok(());
            }
            if self.scheduler.is_idle() {
                self.with_model(|scheduler, world| scheduler.cache.write_behind(WRITE_WHILE_IDLE, world));
                if release_at.is_some_and(|due| due <= self.board.now()) {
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
                        self.with_model(|scheduler, world| scheduler.fail_running(&failure, world));
                    } else {
                        failures += 1;
                        self.with_model(|scheduler, world| scheduler.blame_running(&failure, world));
                    }
                    if failures == FAILURES_TO_RESTART {
                        return Err(cause);
                    }
                }
            }
            self.publish();
            self.with_model(|scheduler, world| scheduler.cache.write_behind(WRITE_BETWEEN_STEPS, world));
            last_busy = self.board.now();
        }
    }

    /// Takes the messages. With no request open, it sleeps until one comes or a chore is due.
    fn receive(&mut self, release_at: Option<Duration>) {
        let mut awaited = None;
        if self.scheduler.is_idle() {
            let write_at = self.scheduler.cache.next_write().filter(|_| self.residence.is_loaded());
            let due = write_at.into_iter().chain(release_at).min().unwrap_or(Duration::MAX);
            awaited = self.messages.recv_timeout(due.saturating_sub(self.board.now())).ok();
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
        let Some(model) = self.residence.model() else { return Ok(false) };
        let clock = || self.board.now();
        self.scheduler.plan(&mut self.batch, &mut World { model, now: clock() }, &clock);
        self.board.publish(Stats { is_loaded: true, ..self.scheduler.stats() });
        self.scheduler.say_goodbyes();
        if self.batch.is_empty() {
            return Ok(false);
        }
        let began = clock();
        contain(|| self.batch.run(model).map_err(|error| error.to_string()))?;
        let took = clock() - began;
        self.settings.check_files()?;
        self.scheduler.apply(&mut self.batch, took, &mut World { model, now: clock() }, &clock);
        Ok(true)
    }

    /// False if a request came meanwhile, which would only have the model loaded again.
    fn release(&mut self, flush_limit: Duration) -> bool {
        if !self.residence.can_release() {
            return true;
        }
        let board = Arc::clone(&self.board);
        let is_called_off = || {
            let notices = board.lock();
            notices.open() > 0 || notices.is_stopped
        };
        self.with_model(|scheduler, world| scheduler.cache.flush(flush_limit, is_called_off, world));
        if is_called_off() {
            return false;
        }
        self.with_model(|scheduler, world| scheduler.cache.park(world));
        self.residence.release();
        self.publish();
        tracing::info!("Released the model until the next request");
        true
    }

    /// And can be loaded again.
    fn is_lost(&mut self) -> bool {
        self.residence.can_release() && self.residence.model().is_some_and(|model| model.is_lost())
    }

    /// A step or an export may be the first to notice. Of the cache, only what is on disk survives.
    fn abandon_if_lost(&mut self) {
        if !self.is_lost() {
            return;
        }
        let failure = Failure::Engine("the GPU was lost".into());
        self.with_model(|scheduler, world| scheduler.fail_running(&failure, world));
        self.scheduler.cache.forget_resident();
        self.residence.release();
        self.publish();
        tracing::warn!("the GPU was lost; the next request loads the model again");
    }

    /// If it fails, so do the requests that are waiting. The next request tries again. The error is
    /// that a file has changed.
    fn reload_if_released(&mut self) -> Result<(), String> {
        if self.residence.is_loaded() {
            return Ok(());
        }
        self.settings.check_files()?;
        let reloaded = self.residence.reload();
        self.settings.check_files()?;
        match reloaded {
            Ok(model) => self.scheduler.cache.unpark(model),
            Err(cause) => {
                let cause = format!("the model cannot be loaded again: {cause}");
                tracing::error!("{cause}");
                self.scheduler.fail_waiting(&Failure::Engine(cause));
            }
        }
        Ok(())
    }

    fn publish(&mut self) {
        self.board.publish(Stats { is_loaded: self.residence.is_loaded(), ..self.scheduler.stats() });
        self.scheduler.say_goodbyes();
    }

    fn with_model(&mut self, work: impl FnOnce(&mut Scheduler, &mut World)) {
        if let Some(model) = self.residence.model() {
            work(&mut self.scheduler, &mut World { model, now: self.board.now() });
        }
    }
}
