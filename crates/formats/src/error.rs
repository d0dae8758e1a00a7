use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("key {key} should be {expected}")]
    KeyType { key: String, expected: &'static str },
}

impl Error {
    pub(crate) fn io(path: &Path, cause: io::Error) -> Self {
        Self::Io { path: path.into(), cause }
    }

    pub(crate) fn file(path: &Path, problem: impl Into<String>) -> Self {
        Self::File { path: path.into(), problem: problem.into() }
    }

    pub(crate) fn first_of(path: &Path, unreadable: &BTreeMap<String, String>) -> Result<()> {
        let first = unreadable.first_key_value();
        first.map_or(Ok(()), |(name, problem)| Err(Self::file(path, format!("tensor {name} {problem}"))))
    }
}
