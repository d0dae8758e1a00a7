//! Keeps an engine running, on a thread of its own, and sends requests to whichever run is up.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::client::{Answer, Endpoint};
use super::facts::Facts;
use super::process::{POLL, Process};
use super::{Kind, Launch, StartError};
use crate::error::{ApiError, Result};

const START_PATIENCE: Duration = Duration::from_secs(600);
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
/// The pause before a restart doubles from the first to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(30)];
/// A run this long starts the pauses afresh.
const STEADY: Duration = Duration::from_secs(60);
/// How long a request waits for the death of an engine that refused its connection to be noticed.
const NOTICE_PATIENCE: Duration = Duration::from_secs(5);

/// Dropping it stops the engine.
pub struct External {
    pub kind: Kind,
    pub facts: Facts,
    state: watch::Receiver<State>,
    stop: Arc<AtomicBool>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Clone)]
enum State {
    Starting,
    Ready {
        endpoint: Endpoint,
        pid: u32,
        restarts: usize,
    },
    /// The last start failed, for this reason, and the next is yet to come.
    Failed(String),
    Stopped,
}

struct Supervisor {
    launch: Launch,
    state: watch::Sender<State>,
    stop: Arc<AtomicBool>,
    server_stopping: watch::Receiver<bool>,
}

impl External {
    pub fn start(
        launch: Launch,
        server_stopping: watch::Receiver<bool>,
    ) -> std::result::Result<Self, StartError> {
        let (kind, stop) = (launch.kind, Arc::new(AtomicBool::new(false)));
        let ((sender, state), (report, outcome)) = (watch::channel(State::Starting), mpsc::channel());
        let supervisor = Supervisor { launch, state: sender, stop: Arc::clone(&stop), server_stopping };
        let thread = thread::spawn(move || supervisor.run(&report));
        let facts = outcome.recv().unwrap_or_else(|error| Err(error.to_string()));
        let facts = facts.map_err(|reason| StartError(format!("{} did not start: {reason}", kind.name())))?;
        Ok(Self { kind, facts, state, stop, thread: Mutex::new(Some(thread)) })
    }

    pub fn is_running(&self) -> bool {
        !matches!(*self.state.borrow(), State::Stopped)
    }

    pub fn shut_down(&self) {
        self.stop.store(true, Ordering::Relaxed);
        // Held while joining, so that a second caller waits too.
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        drop(thread.take().map(JoinHandle::join));
    }

    pub fn status(&self) -> Value {
        let name = self.kind.name();
        match &*self.state.borrow() {
            State::Starting => json!({ "name": name, "state": "starting" }),
            State::Ready { pid, restarts, .. } => {
                json!({ "name": name, "state": "ready", "pid": pid, "restarts": restarts })
            }
            State::Failed(reason) => json!({ "name": name, "state": "failed", "reason": reason }),
            State::Stopped => json!({ "name": name, "state": "stopped" }),
        }
    }

    /// The error is why it cannot take a request at this moment.
    pub(crate) fn endpoint(&self) -> Result<Endpoint> {
        let why = match &*self.state.borrow() {
            State::Ready { endpoint, .. } => return Ok(endpoint.clone()),
            State::Stopped => return Err(ApiError::engine_stopped()),
            State::Starting => "is starting again".to_owned(),
            State::Failed(reason) => format!("did not start again, and will be retried: {reason}"),
        };
        let message = format!("{} {why}", self.kind.name());
        Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "engine_recovering", message))
    }

    /// Waits out a restart. A request that reached the engine is never sent again: it may be what killed it.
    pub(super) async fn post(&self, route: &str, body: Bytes) -> Result<Answer> {
        let mut state = self.state.clone();
        loop {
            drop(state.wait_for(|state| !matches!(state, State::Starting)).await);
            let error = match self.endpoint()?.send(route, Some(body.clone())).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let is_unsent = error.kind() == ErrorKind::ConnectionRefused;
            if !is_unsent
                || !matches!(tokio::time::timeout(NOTICE_PATIENCE, state.changed()).await, Ok(Ok(())))
            {
                return Err(riffle_engine::Failure::Engine(format!("{}: {error}", self.kind.name())).into());
            }
        }
    }
}

impl Drop for External {
    fn drop(&mut self) {
        self.shut_down();
    }
}

impl Supervisor {
    fn run(self, report: &mpsc::Sender<std::result::Result<Facts, String>>) {
        match self.start(0) {
            Ok((process, facts)) => {
                drop(report.send(Ok(facts)));
                self.keep_running(process);
            }
            Err(reason) => drop(report.send(Err(reason))),
        }
        self.state.send_replace(State::Stopped);
    }

    fn keep_running(&self, first: Process) {
        let (engine, model) = (self.launch.kind.name(), &self.launch.name);
        let (mut outcome, mut pause) = (Ok(first), PAUSES[0]);
        for restarts in 1.. {
            let since = Instant::now();
            let (reason, state) = match outcome {
                Ok(mut process) => match self.wait_for(|| process.ending()) {
                    Some(ending) => (format!("ended ({ending})"), State::Starting),
                    None => return drop(self.state.send_replace(State::Stopped)),
                },
                Err(_) if self.is_stopping() => return,
                Err(reason) => (format!("did not start: {reason}"), State::Failed(reason)),
            };
            self.state.send_replace(state);
            if since.elapsed() >= STEADY {
                pause = PAUSES[0];
            }
            tracing::warn!("{model}: {engine} {reason}; starting it again in {pause:?}");
            let due = Instant::now() + pause;
            if self.wait_for(|| (Instant::now() >= due).then_some(())).is_none() {
                return;
            }
            pause = (pause * 2).min(PAUSES[1]);
            outcome = self.start(restarts).map(|(process, _)| process);
        }
    }

    fn start(&self, restarts: usize) -> std::result::Result<(Process, Facts), String> {
        self.state.send_replace(State::Starting);
        let failed = |error| format!("{}: {error}", self.launch.program.display());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let endpoint = Endpoint::random().map_err(failed)?;
        let mut process = Process::spawn(&self.launch, &endpoint).map_err(failed)?;
        let started = Instant::now();
        let facts = self.wait_for(|| match process.ending() {
            Some(ending) => Some(Err(ending)),
            None if started.elapsed() > START_PATIENCE => {
                Some(Err(format!("not ready after {START_PATIENCE:?}")))
            }
            None => runtime
                .block_on(async { tokio::time::timeout(PROBE_PATIENCE, Facts::ask(&endpoint)).await })
                .ok()?
                .map(Ok),
        });
        let facts = facts.ok_or("the server is stopping")??;
        let (engine, pid) = (self.launch.kind.name(), process.id());
        tracing::info!("{}: running in {engine}, process {pid}", self.launch.name);
        self.state.send_replace(State::Ready { endpoint, pid, restarts });
        Ok((process, facts))
    }

    fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed) || *self.server_stopping.borrow()
    }

    /// `None` if told to stop first.
    fn wait_for<T>(&self, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        while !self.is_stopping() {
            if let Some(found) = look() {
                return Some(found);
            }
            thread::sleep(POLL);
        }
        None
    }
}
