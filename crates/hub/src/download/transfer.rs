//! A download as another thread sees it: how far it is, and a way to stop it.

use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::Error;

pub struct Transfer {
    bar: ProgressBar,
    is_cancelled: AtomicBool,
}

impl Transfer {
    /// If `is_drawn`, a bar shows on standard error where that is a terminal.
    pub fn new(is_drawn: bool) -> Self {
        let template = "{msg} [{wide_bar}] {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let target = if is_drawn { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        let bar = ProgressBar::with_draw_target(None, target).with_style(style.progress_chars("=> "));
        Self { bar: bar.with_finish(ProgressFinish::AndClear), is_cancelled: AtomicBool::new(false) }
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

    pub(super) fn check(&self) -> Result<(), Error> {
        if self.is_cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}
