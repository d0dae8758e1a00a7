//! Model files as published: GGUF, Hugging Face safetensors folders, and the ggml block types.

pub mod blocks;
mod checkpoint;
mod dtype;
mod error;
mod folder;
mod gguf;
mod integers;
mod tensor;

pub use checkpoint::Checkpoint;
pub use dtype::DType;
pub use error::{Error, Result};
pub use folder::Folder;
pub use gguf::{Gguf, Metadata, Value, write_gguf};
pub use integers::Integers;
pub use tensor::Tensor;
