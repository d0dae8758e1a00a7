//! Models that run in another program, behind riffle's own routes.

mod launch;

pub use launch::{Kind, Launch, StartError};
