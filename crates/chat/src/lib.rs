//! Everything between text and the engine's tokens.
//!
//! A [`Conversation`] goes through the model's template and tokenizer to become a [`Prompt`]; the
//! engine's events come back through a [`Reply`] as [`Update`]s. [`Chat`] ties them to one model.

mod chat;
mod conversation;
mod defaults;
mod error;
mod forks;
mod reply;
mod template;
mod tokenizer;

pub use chat::{Chat, Prompt};
pub use conversation::{Conversation, Message, Part, Role};
pub use error::{Error, PromptError};
pub use reply::{Ending, Generation, Piece, Reply, Summary, Timings, Update};
pub use tokenizer::Tokenizer;
