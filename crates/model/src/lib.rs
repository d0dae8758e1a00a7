//! The architectures, written once over `Backend`.
//!
//! A [`ModelSpec`] is a checkpoint whose headers have been checked. Loading it onto a back end gives a
//! [`Model`].

mod config;
mod decoder;
mod draft;
mod error;
mod gemma;
mod model;
mod spec;
mod vision;
mod weights;

pub use error::{Error, Result};
pub use model::{Capacity, Choose, DraftShape, Encoding, Grid, Model, VisionShape};
pub use spec::{Geometry, MemoryEstimate, ModelSpec, Repackable, Traffic};
