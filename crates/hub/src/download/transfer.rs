//! A download as another thread sees it: how far it is, and a way to stop it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::Error;

/// How often a wait looks for a cancellation.
const POLL: Duration = Duration::from_millis(100);

/// A clone is a handle on the same download.
#[derive(Clone)]
pub struct Transfer {
    bar: ProgressBar,
    is_cancelled: Arc<AtomicBool>,
}

impl Transfer {
    /// If `is_drawn`, a bar shows on standard error where that is a terminal.
    pub fn new(is_drawn: bool) -> Self {
        let template = "{msg} [{wide_bar}] {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let target = if is_drawn { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        let bar = ProgressBar::with_draw_target(None, target).with_style(style.progress_chars("=> "));
        Self { bar: bar.with_finish(ProgressFinish::AndClear), is_cancelled: Arc::default() }
    }

    pub fn done_bytes(&self) -> u64 {
        self.bar.position()
    }

    /// Unknown until the repository's files have been listed.
    pub fn total_bytes(&self) -> Option<u64> {
        self.bar.length()
    }

    /// What has arrived is kept, for a later download to resume.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    pub(super) fn begin(&self, total: u64) -> &ProgressBar {
        self.bar.set_length(total);
        &self.bar
    }

    /// Shows `reason`, and sleeps for `pause` unless the transfer is cancelled.
    pub(crate) fn wait(&self, pause: Duration, reason: &str) -> Result<(), Error> {
        self.bar.suspend(|| tracing::warn!("{reason}; waiting {} s", pause.as_secs()));
        let end = Instant::now() + pause;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.check()?;
            thread::sleep(left.min(POLL));
        }
        self.bar.reset_eta();
        Ok(())
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        if self.is_cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}
