//! The models that are on this machine: in a folder of the user's, and in the Hugging Face cache.

mod remove;
mod scan;

use std::path::PathBuf;

pub use remove::Removal;

use crate::Resolved;

pub struct Library {
    pub folder: Option<PathBuf>,
    /// The folder that holds `models--OWNER--REPO`.
    pub cache: PathBuf,
}

/// A model whose files are all there.
#[derive(Clone, Debug)]
pub struct Stored {
    /// Its name is its id, which no other model of the library has.
    pub model: Resolved,
    pub bytes: u64,
    files: Vec<PathBuf>,
    /// `OWNER/REPO`, if it is in the cache.
    repo: Option<String>,
}

impl Stored {
    pub fn is_cached(&self) -> bool {
        self.repo.is_some()
    }
}
