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
    #[error("{} is still being written, or a program has it open for writing", path.display())]
    Unfinished { path: PathBuf },
    #[error("key {} should be {expected}", key.escape_debug())]
    KeyType { key: String, expected: &'static str },
}

impl Error {
    pub(crate) fn io(path: &Path, cause: io::Error) -> Self {
        Self::Io { path: path.into(), cause }
    }

    /// The problem may quote the file, which must neither break the line nor steer a terminal.
    pub(crate) fn file(path: &Path, problem: impl Into<String>) -> Self {
        let shown = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
        Self::File { path: path.into(), problem: problem.into().chars().map(shown).collect() }
    }

    pub(crate) fn first_of(path: &Path, unreadable: &BTreeMap<String, String>) -> Result<()> {
        let first = unreadable.first_key_value();
        first.map_or(Ok(()), |(name, problem)| Err(Self::file(path, format!("tensor {name} {problem}"))))
    }
}
