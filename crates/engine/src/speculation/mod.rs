//! Guesses at a reply's next tokens, and how many of them are worth a row each.
//!
//! A request's `guesser` holds its `ngrams` and its draft's latest proposal, and scores both against
//! what really follows to learn their `acceptance`. The `controller` weighs that against the `costs`
//! that it has measured. Nothing here can change a reply: a guess only counts if the sampler agrees.

mod acceptance;
mod controller;
mod costs;
mod guesser;
mod guesses;
mod ngrams;
mod probing;
mod ranking;

pub use controller::{Controller, Lane, Order};
pub use guesser::Guesser;
pub use guesses::{Guesses, MAX_GUESSES};
