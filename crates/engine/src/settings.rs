//! What an engine is started with.

use std::sync::Arc;
use std::time::Duration;

use riffle_model::StateFormat;

use crate::{Disk, ModelFiles};

#[derive(Clone)]
pub struct Settings {
    /// Tokens in one request, prompt and reply together. The model's pages may lower it.
    pub max_context: usize,
    /// Requests that run at once; the rest wait. The model's slots may lower it.
    pub max_running: usize,
    /// Requests running and waiting; more are refused.
    pub queue_size: usize,
    /// The memory that running and waiting requests may take. Up to `max_running` are accepted whatever their
    /// size.
    pub queue_bytes: usize,
    /// Counted from submission.
    pub request_timeout: Option<Duration>,
    /// After a chunk of a prompt, replies run alone for this share of the time that it took.
    pub decode_share: f64,
    /// RAM for snapshots of recurrent state.
    pub snapshot_bytes: usize,
    /// RAM for all that is on its way to or from the disk. With `None`, it is part of `snapshot_bytes`.
    pub staging_bytes: Option<usize>,
    pub state_format: StateFormat,
    /// How long a reloadable engine does nothing before it drops its model.
    pub idle_release: Option<Duration>,
    pub disk: Option<Disk>,
    /// `None` if nothing can change the weights.
    pub files: Option<Arc<dyn ModelFiles>>,
    pub speculation: Speculation,
}

impl Settings {
    pub(crate) fn check_files(&self) -> Result<(), String> {
        self.files.as_ref().map_or(Ok(()), |files| files.check())
    }
}

impl Default for Settings {
    /// Whatever the model has room for, with no limits on time and no disk.
    fn default() -> Self {
        Self {
            max_context: usize::MAX,
            max_running: usize::MAX,
            queue_size: usize::MAX,
            queue_bytes: usize::MAX,
            request_timeout: None,
            decode_share: 0.5,
            snapshot_bytes: 1 << 30,
            staging_bytes: None,
            state_format: StateFormat::Fp32,
            idle_release: None,
            disk: None,
            files: None,
            speculation: Speculation::default(),
        }
    }
}

/// The model's own draft is used whenever it has one. With under two speculative rows, nothing is drafted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Speculation {
    /// Draft by looking up the latest tokens in the prompt and the reply (prompt lookup).
    pub ngrams: bool,
    /// Draft and verify in full, whatever it costs. The model's draft then goes before n-grams.
    pub verify_all: bool,
}
