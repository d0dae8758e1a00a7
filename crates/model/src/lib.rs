//! The architectures, written once over `Backend`.

mod model;

pub use model::{Capacity, Model};
