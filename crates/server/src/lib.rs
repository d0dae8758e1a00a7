//! The HTTP interface.
//!
//! A request passes `access`, finds its model in the `library`, is read by its dialect into a `Generation`, and is run by `run`,
//! whose updates the same dialect writes back. Dialects know JSON and nothing of sockets.

mod access;
mod alternatives;
mod app;
mod body;
mod connections;
mod dialect;
mod error;
pub mod external;
mod generate;
pub mod hosted;
mod info;
pub mod library;
pub mod live;
mod memory;
mod metrics;
mod pages;
mod panics;
mod paths;
mod run;
mod scoring;
mod seal;
mod serve;
mod status;
mod tokens;
mod whole;
mod workers;

pub use app::{Served, Settings};
pub use serve::{serve_library, serve_until};
