//! The architectures, written once over `Backend`.
//!
//! A [`Blueprint`] is a checkpoint whose headers have been checked. Loading it onto a back end gives a
//! [`Model`].

mod blueprint;
mod config;
mod decoder;
mod draft;
mod error;
mod gemma;
mod model;
mod vision;
mod weights;

pub use blueprint::{Blueprint, Demand, Geometry, Repackable, Traffic};
pub use error::{Error, Result};
pub use model::{Capacity, Choose, DraftShape, Encoding, Grid, Model, VisionShape};
