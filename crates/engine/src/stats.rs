//! What the engine has done since it started, and what it holds now.

use crate::DiskStats;

#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// Requests accepted. Each ends up completed, cancelled or failed.
    pub submitted: u64,
    pub completed: u64,
    pub cancelled: u64,
    /// Timeouts included.
    pub failed: u64,
    pub refused: u64,
    pub running: usize,
    pub waiting: usize,
    pub preemptions: u64,
    /// How often it has failed and loaded the model anew.
    pub restarts: u64,

    /// In the prompts of requests that have started.
    pub prompt_tokens: u64,
    /// Prompt tokens that did not have to be computed.
    pub cached_tokens: u64,
    /// Prompt tokens computed, and whatever was computed again after a suspension.
    pub computed_tokens: u64,
    pub generated_tokens: u64,
    /// A step that does both is shared out by rows.
    pub prefill_seconds: f64,
    pub decode_seconds: f64,

    /// Those that went through the vision tower, and the time that it took.
    pub encoded_images: u64,
    pub encode_seconds: f64,

    /// Guesses that the model checked, from its draft or from n-grams.
    pub drafted_tokens: u64,
    pub accepted_tokens: u64,
    /// How often a request had guesses checked. Each round also gives one token that was not guessed.
    pub draft_rounds: u64,
    /// Spent in the model's draft. It is part of `decode_seconds`.
    pub draft_seconds: f64,

    pub pages_total: usize,
    /// Held by running requests.
    pub pages_running: usize,
    /// Held by the cache alone.
    pub pages_cached: usize,
    /// Recurrent states in RAM.
    pub snapshots: usize,
    pub snapshot_bytes: usize,
    /// Requests that started from cached work.
    pub hits: u64,
    /// Those of the hits that read from disk.
    pub disk_hits: u64,
    /// Pages and snapshots dropped from RAM to make room.
    pub evictions: u64,

    /// False while the model is released.
    pub is_loaded: bool,
    pub disk: Option<DiskStats>,
}
