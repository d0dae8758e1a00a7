//! One run of an engine, in a process group that it shares with its watchdog.

use std::io::{self, BufRead, BufReader, PipeReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::client::Endpoint;
use super::command::command;
use super::watchdog::{Signal, signal_group};
use super::{Launch, WATCHDOG};
use crate::lock;

pub const POLL: Duration = Duration::from_millis(50);
/// Long, since an engine may be writing its cache to disk.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const SIGNAL_PERIOD: Duration = Duration::from_secs(2);

/// Dropping this stops the engine and every process that it started.
pub struct Process {
    engine: Child,
    watchdog: Child,
    log: JoinHandle<()>,
    /// The line of its log that best explains an exit.
    exit_reason: Arc<Mutex<String>>,
    _folder: Option<TempDir>,
}

impl Process {
    pub fn spawn(launch: &Launch, endpoint: &Endpoint) -> io::Result<Self> {
        let (mut command, folder) = command(launch, endpoint)?;
        let (output, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        // The watchdog starts first, so that the engine is never unwatched.
        let mut watchdog = Command::new(&launch.watchdog);
        watchdog.arg(WATCHDOG).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut watchdog = spawn_in_group(watchdog, 0)?;
        let engine = spawn_in_group(command, watchdog.id()).inspect_err(|_| {
            drop(watchdog.kill());
            drop(watchdog.wait());
        })?;
        let (name, exit_reason) = (launch.engine.name(), Arc::default());
        let kept = Arc::clone(&exit_reason);
        let log = thread::spawn(move || read_log(name, output, &kept));
        Ok(Self { engine, watchdog, log, exit_reason, _folder: folder })
    }

    pub fn id(&self) -> u32 {
        self.engine.id()
    }

    /// The engine's exit status and its reason. `None` while it runs.
    pub fn ending(&mut self) -> Option<String> {
        let status = self.engine.try_wait().ok()??;
        // A child of the engine may keep the log open.
        let deadline = Instant::now() + 4 * POLL;
        while !self.log.is_finished() && Instant::now() < deadline {
            thread::sleep(POLL / 10);
        }
        let reason = lock(&self.exit_reason);
        let is_explained = status.code().is_some() && !reason.is_empty();
        Some(if is_explained { format!("{status}; {reason}") } else { status.to_string() })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let (started, mut next_signal) = (Instant::now(), Duration::ZERO);
        while matches!(self.engine.try_wait(), Ok(None)) && started.elapsed() < STOP_TIMEOUT {
            if started.elapsed() >= next_signal {
                signal_group(self.watchdog.id(), Signal::Terminate);
                next_signal += SIGNAL_PERIOD;
            }
            thread::sleep(POLL);
        }
        signal_group(self.watchdog.id(), Signal::Kill);
        // In case the engine has left the group.
        drop(self.engine.kill());
        drop(self.engine.wait());
        drop(self.watchdog.wait());
    }
}

/// A `leader` of 0 starts a new group.
#[cfg(unix)]
fn spawn_in_group(mut command: Command, leader: u32) -> io::Result<Child> {
    std::os::unix::process::CommandExt::process_group(&mut command, leader.cast_signed()).spawn()
}

#[cfg(not(unix))]
fn spawn_in_group(_: Command, _: u32) -> io::Result<Child> {
    Err(io::Error::other("external engines need Linux or macOS"))
}

/// Keeps the first line that reports an error, since later ones only repeat that it gave up.
fn read_log(name: &str, output: PipeReader, exit_reason: &Mutex<String>) {
    let mut has_error = false;
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).trim().to_owned();
        tracing::debug!("{name}: {line}");
        if !has_error && !line.is_empty() {
            has_error = line.starts_with("error") || line.contains("error loading");
            *lock(exit_reason) = line;
        }
    }
}
