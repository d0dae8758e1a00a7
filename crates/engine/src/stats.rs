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
    /// How often a running request was preempted.
    pub preemptions: u64,
    /// How often the engine has failed and reloaded the model.
    pub restarts: u64,

    /// Tokens in the prompts of requests that have started.
    pub prompt_tokens: u64,
    /// Prompt tokens that did not have to be computed.
    pub cached_tokens: u64,
    /// Prompt tokens computed, and whatever was computed again after a preemption.
    pub computed_tokens: u64,
    pub generated_tokens: u64,
    /// A step that both prefills and decodes is shared out by rows.
    pub prefill_seconds: f64,
    pub decode_seconds: f64,

    /// Images that went through the vision tower, and the time that took.
    pub encoded_images: u64,
    pub encode_seconds: f64,

    /// Draft tokens that the model verified, from its draft or from n-grams.
    pub drafted_tokens: u64,
    pub accepted_tokens: u64,
    /// How often a request had draft tokens verified. Each round also gives one token that was not drafted.
    pub draft_rounds: u64,
    /// Spent in the model's draft. It is part of `decode_seconds`.
    pub draft_seconds: f64,

    pub pages_total: usize,
    /// KV pages held by running requests.
    pub pages_running: usize,
    /// KV pages held by the prefix cache alone.
    pub pages_cached: usize,
    /// Recurrent states in RAM.
    pub snapshots: usize,
    pub snapshot_bytes: usize,
    /// Requests that started from cached work.
    pub hits: u64,
    /// The hits that read from disk.
    pub disk_hits: u64,
    /// Pages and snapshots dropped from RAM to make room.
    pub evictions: u64,

    /// False while the model is released.
    pub is_loaded: bool,
    pub disk: Option<DiskStats>,
}
