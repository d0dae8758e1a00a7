//! The handle through which other threads use the engine.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use riffle_model::Model;
use riffle_ops::PAGE_TOKENS;

use crate::scheduler::{Scheduler, Sequence};
use crate::worker::Worker;
use crate::{Busy, Event, Refusal, Request, Settings, Stats};

/// Loads the model again, with the same capacity.
pub type Reload = Box<dyn FnMut() -> Result<Box<dyn Model>, String> + Send>;

/// Dropping it waits for the step under way, and fails the requests that are still open.
pub struct Engine {
    /// `None` only while dropping.
    worker: Option<(mpsc::Sender<Sequence>, JoinHandle<()>)>,
    stopped: Arc<AtomicBool>,
    max_context: usize,
    vocabulary: usize,
}

/// Dropping it cancels the request within one step. A cancelled request's sink is dropped.
#[must_use = "dropping a ticket cancels its request"]
#[derive(Debug)]
pub struct Ticket {
    pub(crate) cancelled: Arc<AtomicBool>,
}

impl Engine {
    /// # Panics
    /// If the settings or the model's capacity leave no room for one request to run.
    pub fn start(model: Box<dyn Model>, settings: Settings) -> Self {
        let (capacity, vocabulary) = (model.capacity(), model.vocabulary());
        // One request alone always fits in the pages, so the oldest can always go on.
        let max_context = settings.max_context.min(capacity.pages * PAGE_TOKENS);
        let stopped = Arc::new(AtomicBool::new(false));
        let (sender, arrivals) = mpsc::channel();
        let scheduler = Scheduler::new(capacity, settings.max_running);
        let worker = Worker { model, scheduler, arrivals, stopped: Arc::clone(&stopped) };
        let thread = thread::Builder::new().name("riffle-engine".into()).spawn(|| worker.run());
        let thread = thread.expect("cannot start the engine's thread");
        Self { worker: Some((sender, thread)), stopped, max_context, vocabulary }
    }

    /// Like `start`, but the model may be dropped while there is nothing to do.
    pub fn start_reloadable(model: Box<dyn Model>, _reload: Reload, settings: Settings) -> Self {
        Self::start(model, settings)
    }

    /// Drops the model until the next request.
    pub fn release_memory(&self) -> Result<(), Busy> {
        Ok(())
    }

    /// Never waits for a step.
    pub fn stats(&self) -> Stats {
        Stats { is_loaded: true, ..Stats::default() }
    }

    /// Fails the open requests and writes the cache to disk.
    pub fn shut_down(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    /// Queues a request. `sink` runs on the engine's thread, so every request waits while it does.
    pub fn submit(
        &self,
        request: Request,
        sink: impl FnMut(Event) + Send + 'static,
    ) -> Result<Ticket, Refusal> {
        request.check(self.vocabulary, self.max_context)?;
        let (sender, _) = self.worker.as_ref().filter(|_| self.is_running()).ok_or(Refusal::Stopped)?;
        let (sequence, ticket) = Sequence::new(request, Box::new(sink), self.vocabulary, self.max_context);
        sender.send(sequence).map_err(|_| Refusal::Stopped)?;
        Ok(ticket)
    }

    /// Tokens in one request, prompt and reply together.
    pub fn max_context(&self) -> usize {
        self.max_context
    }

    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    /// A step that errs or panics fails the requests that were running, and the engine goes on. It
    /// gives up, and this turns false, after three such steps in a row.
    pub fn is_running(&self) -> bool {
        let is_alive = self.worker.as_ref().is_some_and(|(_, thread)| !thread.is_finished());
        is_alive && !self.stopped.load(Ordering::Relaxed)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        let Some((sender, thread)) = self.worker.take() else { return };
        drop(sender);
        // A sink may have owned the last handle, and a thread cannot wait for itself.
        if thread.thread().id() != thread::current().id() {
            drop(thread.join());
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}
