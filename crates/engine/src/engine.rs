//! The handle through which other threads use the engine.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Duration;

use riffle_model::{Model, VisionShape};
use riffle_ops::PAGE_TOKENS;

use crate::board::Board;
use crate::queue::QueueMemory;
use crate::residence::{Reload, Residence};
use crate::scheduler::{Batch, Scheduler, Sequence};
use crate::worker::{Message, Worker};
use crate::{Busy, Event, ModelFiles, Refusal, Request, Settings, Stats};

/// Dropping it shuts it down.
pub struct Engine {
    messages: mpsc::Sender<Message>,
    board: Arc<Board>,
    /// `None` once it has been joined.
    thread: Mutex<Option<JoinHandle<()>>>,
    thread_id: ThreadId,
    settings: Settings,
    queue_memory: QueueMemory,
    vocabulary: usize,
    vision: Option<VisionShape>,
}

/// Dropping it cancels the request within one step. A cancelled request's sink is dropped.
#[must_use = "dropping a ticket cancels its request"]
#[derive(Debug)]
pub struct RequestHandle {
    pub(crate) farewell: Arc<OnceLock<Farewell>>,
}

/// Why a client wants no more events.
#[derive(Debug)]
pub(crate) enum Farewell {
    Satisfied,
    Cancelled,
}

/// Marks the engine as stopped however its thread ends.
struct StopOnExit(Arc<Board>);

impl Engine {
    /// The model stays loaded for as long as the engine runs.
    ///
    /// # Panics
    /// If the settings or the model's capacity leave no room for one request to run.
    pub fn start(model: Box<dyn Model>, settings: Settings) -> Self {
        Self::spawn(model, None, settings)
    }

    /// Like `start`, but the model may be dropped while there is nothing to do, and loaded anew if it fails.
    pub fn start_reloadable(model: Box<dyn Model>, reload: Reload, settings: Settings) -> Self {
        Self::spawn(model, Some(reload), settings)
    }

    fn spawn(model: Box<dyn Model>, reload: Option<Reload>, mut settings: Settings) -> Self {
        let (capacity, vocabulary, vision) = (model.capacity(), model.vocabulary(), model.vision());
        // One request alone always fits in the pages, so the most senior can always go on.
        settings.max_context = settings.max_context.min(capacity.pages * PAGE_TOKENS);
        let scheduler = Scheduler::new(model.as_ref(), &settings);
        let board = Arc::new(Board::new(Stats { is_loaded: true, ..scheduler.stats() }));
        let (sender, messages) = mpsc::channel();
        let worker = Worker {
            residence: Residence::new(model, reload),
            scheduler,
            batch: Batch::new(capacity),
            messages,
            board: Arc::clone(&board),
            settings: settings.clone(),
        };
        let thread = thread::Builder::new().name("riffle-engine".into()).spawn(|| {
            let _guard = StopOnExit(Arc::clone(&worker.board));
            worker.run();
        });
        let thread = thread.expect("cannot start the engine's thread");
        let thread_id = thread.thread().id();
        Self {
            messages: sender,
            board,
            thread: Mutex::new(Some(thread)),
            thread_id,
            queue_memory: QueueMemory::default(),
            settings,
            vocabulary,
            vision,
        }
    }

    /// Queues a request. `sink` runs on the engine's thread, so every request waits while it does.
    pub fn submit(
        &self,
        request: Request,
        mut sink: impl FnMut(Event) + Send + 'static,
    ) -> Result<RequestHandle, Refusal> {
        let reservation = self.queue_memory.reserve(request.prompt.len());
        let sink = move |event| {
            let _held = &reservation;
            sink(event)
        };
        self.enqueue(request, Box::new(sink)).inspect_err(|_| self.board.lock().stats.refused += 1)
    }

    fn enqueue(
        &self,
        mut request: Request,
        sink: Box<dyn FnMut(Event) + Send>,
    ) -> Result<RequestHandle, Refusal> {
        request.check(self.vocabulary, self.max_context())?;
        request.check_images(self.vision)?;
        request.timeout = request.timeout.into_iter().chain(self.settings.request_timeout).min();
        let (sequence, ticket) =
            Sequence::new(request, sink, self.vocabulary, self.max_context(), self.board.now());
        let mut notices = self.board.lock();
        if notices.is_stopped {
            return Err(self
                .settings
                .check_files()
                .map_or_else(Refusal::ModelChanged, |()| Refusal::Stopped));
        }
        if notices.is_restarting {
            return Err(Refusal::Restarting);
        }
        let Settings { queue_size, queue_bytes, max_running, .. } = self.settings;
        if notices.open() >= queue_size
            || notices.open() >= max_running && self.queue_memory.bytes() > queue_bytes
        {
            return Err(Refusal::QueueFull);
        }
        self.messages.send(Message::Request(Box::new(sequence))).map_err(|_| Refusal::Stopped)?;
        notices.stats.submitted += 1;
        Ok(ticket)
    }

    /// Tokens in one request, prompt and reply together.
    pub fn max_context(&self) -> usize {
        self.settings.max_context
    }

    /// Requests that may run at once.
    pub fn max_running(&self) -> usize {
        self.settings.max_running
    }

    pub fn request_timeout(&self) -> Option<Duration> {
        self.settings.request_timeout
    }

    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    pub fn vision(&self) -> Option<VisionShape> {
        self.vision
    }

    /// Once they fail their check, the engine answers no more requests.
    pub fn files(&self) -> Option<&dyn ModelFiles> {
        self.settings.files.as_deref()
    }

    /// False once it is shut down, has met a changed file, or has failed and cannot load its model anew.
    pub fn is_running(&self) -> bool {
        !self.board.lock().is_stopped
    }

    /// A step that errs or panics fails the request at fault, and the engine goes on. After three such
    /// steps in a row, or a panic of its own, it restarts, and refuses requests meanwhile.
    pub fn is_restarting(&self) -> bool {
        self.board.lock().is_restarting
    }

    /// Never waits for a step. A request is counted as ended before its last event is sent.
    pub fn stats(&self) -> Stats {
        let disk = self.settings.disk.as_ref().map(|disk| disk.stats());
        let notices = self.board.lock();
        Stats { waiting: notices.open() - notices.stats.running, disk, ..notices.stats.clone() }
    }

    /// Drops the model until the next request, if it is reloadable, and returns when that is done.
    pub fn release_memory(&self) -> Result<(), Busy> {
        if self.is_restarting() || self.board.lock().open() > 0 || thread::current().id() == self.thread_id {
            return Err(Busy);
        }
        let (sender, answer) = mpsc::channel();
        drop(self.messages.send(Message::Release(sender)));
        // A stopped engine does not answer, and has no model.
        answer.recv().unwrap_or(Ok(()))
    }

    /// Waits for the step under way, fails the open requests, spends up to 6 s on writing a
    /// persistent cache, and closes the disk.
    pub fn shut_down(&self) {
        self.board.lock().is_stopped = true;
        drop(self.messages.send(Message::Stop));
        // A sink may have owned the last handle, and a thread cannot wait for itself.
        if thread::current().id() != self.thread_id {
            // Held while joining, so that a second caller waits too.
            let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
            drop(thread.take().map(JoinHandle::join));
            self.settings.disk.iter().for_each(|disk| disk.close());
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shut_down();
    }
}

impl Drop for StopOnExit {
    fn drop(&mut self) {
        let mut notices = self.0.lock();
        (notices.is_stopped, notices.is_restarting, notices.stats.is_loaded) = (true, false, false);
    }
}

impl RequestHandle {
    /// Ends the request as dropping does, but counts it as completed: its client has all it wanted.
    pub fn finish(self) {
        _ = self.farewell.set(Farewell::Satisfied);
    }
}

impl Drop for RequestHandle {
    fn drop(&mut self) {
        _ = self.farewell.set(Farewell::Cancelled);
    }
}
