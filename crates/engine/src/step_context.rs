//! What the worker lends to the scheduler and the KV cache, so that tests can drive both with fakes.

use std::time::Duration;

use riffle_model::Model;

pub struct StepContext<'a> {
    pub model: &'a mut dyn Model,
    /// Since the engine started.
    pub now: Duration,
}

/// Reads the time within a step, to measure the draft model, the vision tower and commits.
pub type Clock<'a> = &'a dyn Fn() -> Duration;
