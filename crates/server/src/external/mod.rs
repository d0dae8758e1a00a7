//! Models that run in another program, behind riffle's own routes.

mod launch;
mod watchdog;

pub use launch::{Kind, Launch, StartError};
pub use watchdog::{WATCHDOG, watchdog};
