//! What lets the binary test and time itself on a machine that has no model, no network and no compiler.
//!
//! A [`Synthetic`] model has a published [`Geometry`] and random weights. A [`Subject`] is a device, which
//! the conformance suite and two tiny models hold to the scalar reference.

mod checks;
mod conversation;
#[cfg_attr(not(feature = "gpu"), path = "no_gpu.rs")]
mod gpu;
mod synthetic;

pub use checks::{Outcome, Subject};
pub use gpu::Adapter;
pub use synthetic::{Builder, Cost, Fill, Geometry, Synthetic};
