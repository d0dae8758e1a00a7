//! Decodes a file in a child process, which can run out of memory, crash or be killed alone.

mod child;
mod wire;

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::Interrupted;
use crate::decode_lock::POLL;
use crate::error::{Error, Result, refuse};
use crate::limits::{MIB, worker_bytes};
pub use child::work;
pub use wire::{DecodeJob, DecodeTask};
use wire::{Frame, OUT_OF_MEMORY, START_MARKER};

/// A whole file may take this many times as long as a page.
const PAGE_TIMEOUTS_A_FILE: u32 = 6;

/// Says whether to kill the process now.
pub type ShouldStop<'a> = &'a dyn Fn() -> bool;

/// The command that starts a child process. For files, that process calls [`work`].
#[derive(Clone, Debug)]
pub struct Worker {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    /// The time limit for an image, or for one page of a PDF.
    pub timeout: Duration,
}

enum Failure {
    Refused(String),
    TooSlow(Duration),
    TooLarge,
    Died,
    Stopped,
}

/// Does `job` in the worker's process, or in this one if there is no worker.
pub(crate) fn run(
    worker: Option<&Worker>,
    job: DecodeJob,
    file: &[u8],
    room: usize,
    stop: ShouldStop,
) -> Result<Vec<Vec<u8>>> {
    if let Some(worker) = worker {
        return worker.run(job, file, room, stop);
    }
    let mut pieces = Vec::new();
    child::perform(job, file.to_vec(), |piece| pieces.push(piece.to_vec()))?;
    Ok(pieces)
}

impl Worker {
    pub fn new(program: impl Into<PathBuf>, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self { program: program.into(), arguments, timeout: Duration::from_secs(10) }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env("RUST_BACKTRACE", "0");
        // Ctrl+C goes to the whole group, and the request that waits for the worker should still be answered.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command
    }

    /// The pieces of the answer, which may have `room` bytes together.
    fn run(&self, job: DecodeJob, file: &[u8], room: usize, stop: ShouldStop) -> Result<Vec<Vec<u8>>> {
        let started =
            self.command().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child =
            started.map_err(|error| Error::NoWorker(format!("{}: {error}", self.program.display())))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((input, output), errors) = pipes.expect("all three are piped");

        let (sender, frames) = mpsc::channel();
        let outcome = thread::scope(|scope| {
            scope.spawn(move || {
                if let Err(error) = exchange(job, file, room, (input, output), &sender) {
                    drop(sender.send(Err(error)));
                }
            });
            let outcome = self.collect(&frames, stop);
            // This also frees the other thread, by closing the pipes.
            drop(child.kill().and_then(|()| child.wait()));
            outcome
        });
        outcome.or_else(|failure| explain(failure, job, room, errors))
    }

    fn collect(
        &self,
        frames: &Receiver<io::Result<(Frame, Vec<u8>)>>,
        stop: ShouldStop,
    ) -> std::result::Result<Vec<Vec<u8>>, Failure> {
        let (mut pieces, start, whole) = (Vec::new(), Instant::now(), self.timeout * PAGE_TIMEOUTS_A_FILE);
        let mut last_piece = start;
        loop {
            return Err(match frames.recv_timeout(POLL) {
                _ if stop() => Failure::Stopped,
                _ if start.elapsed() > whole => Failure::TooSlow(whole),
                Ok(Ok((Frame::Piece, piece))) => {
                    pieces.push(piece);
                    last_piece = Instant::now();
                    continue;
                }
                Ok(Ok((Frame::End, _))) => return Ok(pieces),
                Ok(Ok((Frame::Refusal, reason))) => Failure::Refused(String::from_utf8_lossy(&reason).into()),
                Ok(Err(error)) if error.kind() == io::ErrorKind::FileTooLarge => Failure::TooLarge,
                Err(RecvTimeoutError::Timeout) if last_piece.elapsed() < self.timeout => continue,
                Err(RecvTimeoutError::Timeout) => Failure::TooSlow(self.timeout),
                _ => Failure::Died,
            });
        }
    }
}

/// `input` stays open to the end, since the worker takes its closing for the server's death.
fn exchange(
    job: DecodeJob,
    file: &[u8],
    mut room: usize,
    (mut input, output): (impl Write, impl Read),
    frames: &Sender<io::Result<(Frame, Vec<u8>)>>,
) -> io::Result<()> {
    job.write(file, &mut input)?;
    let mut output = BufReader::new(output);
    output.skip_until(START_MARKER)?;
    loop {
        let (frame, content) = Frame::read(&mut output, room)?;
        room = room.saturating_sub(content.len());
        drop(frames.send(Ok((frame, content))));
    }
}

fn explain<T>(failure: Failure, job: DecodeJob, room: usize, errors: impl Read) -> Result<T> {
    let file = match job.task {
        DecodeTask::Image => "the image",
        DecodeTask::Pdf { .. } => "the PDF",
    };
    let is_out_of_memory = || io::read_to_string(errors).is_ok_and(|text| text.contains(OUT_OF_MEMORY));
    refuse(match failure {
        Failure::Stopped => return Err(Interrupted.into()),
        Failure::Refused(reason) => reason,
        Failure::TooSlow(limit) => format!("{file} takes more than {limit:?} to decode"),
        Failure::TooLarge => format!("{file} takes more than {} MiB once it is rendered", room / MIB),
        Failure::Died => match is_out_of_memory() {
            true => {
                let limit = worker_bytes(job.scale.max_pixels) / MIB;
                format!("{file} needs more than {limit} MiB of memory to decode")
            }
            false => format!("{file} is corrupt: it crashed its decoder"),
        },
    })
}
