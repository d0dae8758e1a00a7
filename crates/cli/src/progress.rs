//! Shows how far long work has come: as a bar on a terminal, and otherwise as a line in the log for each tenth.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub struct Progress {
    bar: ProgressBar,
    total: u64,
}

impl Progress {
    /// `counts` is the part of indicatif's template that follows the bar.
    pub fn new(total: u64, counts: &str) -> Self {
        let style = ProgressStyle::with_template(&format!("[{{wide_bar}}] {counts}, {{eta}} left"));
        let style = style.expect("the template is valid").progress_chars("=> ");
        Self { bar: ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear), total }
    }

    pub fn advance(&self, by: usize) {
        let percent = || 100 * self.bar.position() / self.total;
        let tenths = percent() / 10;
        self.bar.inc(by as u64);
        if self.bar.is_hidden() && percent() / 10 > tenths {
            tracing::info!("{}%", percent());
        }
    }
}
