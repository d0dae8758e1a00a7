//! The worker process's side of a job.

use std::io::{self, Read, Write};
use std::process::{self, ExitCode};
use std::thread;
use std::time::Duration;

use super::wire::{DecodeJob, DecodeTask, Frame, OUT_OF_MEMORY, START_MARKER};
use crate::decode;
use crate::limits::worker_bytes;

/// The main thread's stack is only 1 MiB on Windows.
const STACK_BYTES: usize = 8 << 20;
/// A decoder fills a few MiB in this time.
const MEMORY_CHECKS: Duration = Duration::from_millis(2);

/// Does one job from standard input, and answers on standard output. It limits the memory of the
/// whole process, and ends it when standard input closes.
pub fn work() -> ExitCode {
    let Ok((job, file)) = DecodeJob::read(&mut io::stdin().lock()) else { return ExitCode::FAILURE };
    let limit = worker_bytes(job.scale.max_pixels);
    thread::spawn(move || watch_memory(limit));
    thread::spawn(|| {
        drop(io::stdin().read_exact(&mut [0]));
        process::exit(1)
    });
    #[cfg(target_os = "linux")]
    confine(limit);
    let answered = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || answer(job, file));
    match answered.map(thread::JoinHandle::join) {
        Ok(Ok(Ok(()))) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

/// Gives `send` each piece of the answer.
pub fn perform(
    DecodeJob { task, scale }: DecodeJob,
    file: Vec<u8>,
    mut send: impl FnMut(&[u8]),
) -> crate::error::Result<()> {
    match task {
        #[cfg(feature = "pdf")]
        DecodeTask::Pdf { room } => crate::pdf::render(file, scale, room, send),
        #[cfg(not(feature = "pdf"))]
        DecodeTask::Pdf { .. } => crate::error::refuse(crate::limits::NO_PDFS),
        DecodeTask::Image => {
            decode::measure(&file).and_then(|size| decode::rgb(&file, scale.fit(size))).map(|rgb| send(&rgb))
        }
    }
}

fn answer(job: DecodeJob, file: Vec<u8>) -> io::Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(&[START_MARKER])?;
    // A write fails only once the server has gone, which ends the process.
    match perform(job, file, |piece| drop(Frame::Piece.write(piece, &mut output))) {
        Ok(()) => Frame::End.write(&[], &mut output),
        // The JPEG decoder survives a failed allocation, and reports it only in its error's text.
        Err(error) if error.to_string().contains("Could not allocate") => run_out_of_memory(),
        Err(error) => Frame::Refusal.write(error.to_string().as_bytes(), &mut output),
    }
}

/// Enforces the memory limit on systems that have no `RLIMIT_DATA`.
fn watch_memory(limit: usize) {
    while memory_stats::memory_stats().is_none_or(|stats| stats.physical_mem <= limit) {
        thread::sleep(MEMORY_CHECKS);
    }
    run_out_of_memory()
}

fn run_out_of_memory() -> ! {
    drop(writeln!(io::stderr(), "{OUT_OF_MEMORY} too many bytes failed"));
    process::exit(1)
}

/// Makes allocations past the limit fail, and the abort that follows leave no core file.
#[cfg(target_os = "linux")]
fn confine(limit: usize) {
    for (resource, bytes) in [(libc::RLIMIT_DATA, limit as libc::rlim_t), (libc::RLIMIT_CORE, 0)] {
        // SAFETY: the pointer is to a live `rlimit`, which the call only reads.
        unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }) };
    }
}
