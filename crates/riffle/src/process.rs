//! Protections that affect the whole process, and so are off until a program asks for them.
//!
//! Without them, chat templates, JSON Schemas, images and PDFs are handled in the calling process. That suits
//! trusted input. A server can have them handled in child processes, which run out of time or memory alone. The
//! children are the program itself, started with a special first argument, so `main` must begin with
//! [`run_worker`]:
//!
//! ```no_run
//! use std::process::ExitCode;
//!
//! fn main() -> ExitCode {
//!     if let Some(code) = riffle::process::run_worker() {
//!         return code;
//!     }
//!     riffle::process::use_sandbox();
//!     riffle::process::survive_truncation();
//!     let mut options = riffle::LoadOptions::default();
//!     options.vision.worker = Some(riffle::process::media_worker());
//!     // Load and serve.
//!     ExitCode::SUCCESS
//! }
//! ```

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

pub use riffle_chat::Worker;

const SANDBOX_WORKER: &str = "sandbox-worker";
const MEDIA_WORKER: &str = "media-worker";

/// Without [`run_worker`], a child would run the program's own `main`, and start children without end.
static CAN_BE_A_WORKER: AtomicBool = AtomicBool::new(false);

/// If this process was started as a worker, does the work and returns the code that `main` should return.
pub fn run_worker() -> Option<ExitCode> {
    CAN_BE_A_WORKER.store(true, Ordering::Relaxed);
    match std::env::args_os().nth(1)?.to_str()? {
        // The sandbox reuses its large blocks for every job. Returning them would double its time in page faults.
        SANDBOX_WORKER => Some(riffle_chat::sandbox_worker()),
        MEDIA_WORKER => {
            return_large_blocks();
            Some(riffle_chat::media_worker())
        }
        _ => None,
    }
}

/// From now on, renders chat templates and first compiles schemas in child processes.
///
/// # Panics
/// If [`run_worker`] has not been called.
pub fn use_sandbox() {
    riffle_chat::use_sandbox(worker(SANDBOX_WORKER));
}

/// This program as a [`VisionOptions::worker`](crate::VisionOptions::worker).
///
/// # Panics
/// If [`run_worker`] has not been called.
pub fn media_worker() -> Worker {
    worker(MEDIA_WORKER)
}

/// If the program's path is unknown, the first job reports that its process cannot be started.
fn worker(command: &str) -> Worker {
    assert!(CAN_BE_A_WORKER.load(Ordering::Relaxed), "main must begin with riffle::process::run_worker");
    Worker::new(executable().unwrap_or_default(), [command])
}

/// Installs a SIGBUS handler, so that truncating a loaded model's file fails its requests instead of ending the
/// process.
pub fn survive_truncation() {
    riffle_formats::survive_truncation();
}

/// Has glibc return large blocks to the system when they are freed, which keeps the process within its memory
/// plan. Left alone, glibc raises its threshold to 32 MiB, and dropped snapshots stay resident in its heaps.
pub fn return_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: this only sets a parameter of the allocator, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

/// The path of this program. On Linux it is the running program even if an upgrade has replaced its file.
pub fn executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
