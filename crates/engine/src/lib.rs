//! Tokens in, tokens out.
//!
//! An [`Engine`] hands each [`Request`] to its thread, where the `worker` repeats three moves: the
//! `scheduler` plans a step, the model runs it, and the scheduler applies the answers through
//! `sampling`. Only the worker knows the clock and the model.

#[cfg(test)]
mod dice;
mod engine;
mod request;
mod sampling;
mod scheduler;
#[cfg(feature = "testing")]
pub mod testing;
mod worker;

pub use engine::{Engine, Settings, Ticket};
pub use request::{Event, Failure, Finish, Logprobs, Progress, Refusal, Request, Sampling, Token};
