//! Runs a library that recurses as deeply as its input says.

use std::thread;

/// Only the pages that `work` uses are touched. `None` if it panics, or there is no such stack to be had.
pub fn with_stack<T: Send>(bytes: usize, work: impl FnOnce() -> T + Send) -> Option<T> {
    let thread = thread::Builder::new().name("riffle-deep".into()).stack_size(bytes);
    thread::scope(|scope| thread.spawn_scoped(scope, work).ok()?.join().ok())
}
