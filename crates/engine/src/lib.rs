//! Tokens in, tokens out.
//!
//! An [`Engine`] hands each [`Request`] to its thread, where the `worker` repeats three moves: the
//! `scheduler` plans a step, the model runs it, and the scheduler applies the answers through
//! `sampling`. Only the worker knows the clock and the model.

#[cfg(test)]
mod dice;
mod disk;
mod engine;
mod request;
mod sampling;
mod scheduler;
mod settings;
mod stats;
#[cfg(feature = "testing")]
pub mod testing;
mod worker;

pub use disk::{Disk, DiskSettings, DiskStats};
pub use engine::{Engine, Reload, Ticket};
pub use request::{
    Busy, Event, Failure, Finish, Logprobs, Priority, Progress, Refusal, Request, Sampling, Token,
};
pub use settings::{Settings, StateFormat};
pub use stats::Stats;
