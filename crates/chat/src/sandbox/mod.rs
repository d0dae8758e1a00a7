//! Runs templates and schemas in child processes. Either can be written to overflow a stack, fill memory
//! or take hours inside a library that cannot be interrupted, and only a process can be stopped part-way.
//!
//! A child takes one line of JSON for each `SandboxJob` and answers with one, and is kept for the next job.

mod protocol;

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Permit, PromptError, Worker};
pub use protocol::{SandboxJob, SandboxResponse, TemplateSource};

const MOST_IDLE_CHILDREN: usize = 2;
const PIPE_BYTES: usize = 64 << 10;
/// A cancelled job has this long to end by itself, which saves starting another child.
const POLL: Duration = Duration::from_millis(50);

static WORKER: OnceLock<Worker> = OnceLock::new();
static IDLE: Mutex<Vec<Process>> = Mutex::new(Vec::new());

struct Process {
    child: Child,
    input: BufWriter<ChildStdin>,
    output: BufReader<ChildStdout>,
}

/// Has every model's templates and schemas run by `worker`, a command that calls
/// [`sandbox_worker`](crate::sandbox_worker()). Until then they run in this process, and must be trusted.
pub fn use_sandbox(worker: Worker) {
    drop(WORKER.set(worker));
}

/// `None` if there is no sandbox. Otherwise the value that the job's own code gives.
pub fn run(job: &SandboxJob, permit: &Permit) -> Option<Result<Value, PromptError>> {
    WORKER.get().map(|worker| {
        permit.check()?;
        let mut process = Process::take(worker).map_err(|error| {
            PromptError::Internal(format!(
                "the process that runs templates and schemas cannot be started: {error}"
            ))
        })?;
        let Some(SandboxResponse { outcome, has_grown }) = process.ask(job, permit) else {
            permit.check()?;
            return Err(job.refusal("it overflows the stack or the memory of the process that runs it"));
        };
        let outcome = outcome.map_err(|limit| job.refusal(&limit))?;
        let mut idle = idle();
        if !has_grown && idle.len() < MOST_IDLE_CHILDREN {
            idle.push(process);
        }
        outcome
    })
}

/// Deserializes a job's result.
pub fn value_of<T: DeserializeOwned>(value: Value) -> Result<T, PromptError> {
    serde_json::from_value(value)
        .map_err(|error| PromptError::Internal(format!("the sandbox is another version: {error}")))
}

fn idle() -> MutexGuard<'static, Vec<Process>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Process {
    fn take(worker: &Worker) -> io::Result<Self> {
        let next_idle = || idle().pop();
        while let Some(mut process) = next_idle() {
            if process.child.try_wait()?.is_none() {
                return Ok(process);
            }
        }
        let mut child =
            worker.command().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let (input, output) =
            (BufWriter::with_capacity(PIPE_BYTES, input), BufReader::with_capacity(PIPE_BYTES, output));
        Ok(Self { child, input, output })
    }

    /// `None` if the child dies, or is killed because `permit` is cancelled.
    fn ask(&mut self, job: &SandboxJob, permit: &Permit) -> Option<SandboxResponse> {
        let Self { child, input, output } = self;
        let mut exchange = || {
            serde_json::to_writer(&mut *input, job).ok()?;
            input.write_all(b"\n").and_then(|()| input.flush()).ok()?;
            let mut line = String::new();
            output.read_line(&mut line).ok()?;
            serde_json::from_str(&line).ok()
        };
        let (sender, answer) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(move || drop(sender.send(exchange())));
            loop {
                match answer.recv_timeout(POLL) {
                    Err(RecvTimeoutError::Timeout) if permit.check().is_ok() => {}
                    Ok(answer) => return answer,
                    // This also frees the other thread, by closing the pipes.
                    Err(_) => return child.kill().ok().and(None),
                }
            }
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}
