//! Tokens in, tokens out.
//!
//! An [`Engine`] hands each [`Request`] to its thread, where the `worker` repeats three moves: the
//! `scheduler` plans a step, the model runs it, and the scheduler applies the answers through
//! `sampling`. The `cache` owns the pages, and keeps finished work in them and on `disk`. `speculation`
//! adds rows for guessed tokens. The worker owns the clock and the model, and lends them out.

mod board;
mod cache;
mod constraint;
#[cfg(test)]
mod dice;
mod disk;
mod engine;
mod image;
mod memory_plan;
mod model_files;
mod pool;
mod queue;
mod request;
mod residence;
mod sampling;
mod scheduler;
mod settings;
mod speculation;
mod stats;
#[cfg(feature = "testing")]
pub mod testing;
mod worker;

pub use cache::staging_bytes;
pub use constraint::{Constraint, allow};
pub use disk::{Disk, DiskSettings, DiskStats, TemporaryFile};
pub use engine::{Engine, RequestHandle};
pub use image::{Grid, Image, Pixels};
pub use memory_plan::{
    BatchShape, DeviceBudget, MemoryBreakdown, MemoryCosts, MemoryPlan, MemoryRequest, Placement, Shortfall,
};
pub use model_files::ModelFiles;
pub use request::{
    Busy, Event, Failure, Finish, Logprobs, Priority, Progress, Refusal, Request, Sampling, Token,
};
pub use residence::Reload;
pub use scheduler::encoder_cache_bytes;
pub use settings::{Settings, Speculation, StateFormat};
pub use stats::Stats;
