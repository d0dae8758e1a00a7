//! Models that run in another program, behind riffle's own routes.
//!
//! A dialect reads its request into a `Conversation` as ever. `request` writes that as a streamed
//! Chat request, and `relay` turns the chunks into the updates that the dialect writes back, so
//! riffle needs neither the model's tokenizer nor its template.

mod chunks;
mod client;
mod command;
mod facts;
mod launch;
mod policy;
mod process;
mod relay;
mod request;
mod supervisor;
mod watchdog;

pub use launch::{Kind, Launch, StartError};
pub(crate) use relay::Relay;
pub(crate) use supervisor::External;
pub use watchdog::{WATCHDOG, watchdog};
