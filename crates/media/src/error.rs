use std::fmt::Display;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The file is at fault.
    #[error("{0}")]
    Refused(String),
    #[error("the process that decodes files cannot be started: {0}")]
    NoWorker(String),
    #[error(transparent)]
    Interrupted(#[from] crate::Interrupted),
}

pub type Result<T> = std::result::Result<T, Error>;

pub fn refuse<T>(problem: impl Display) -> Result<T> {
    Err(Error::Refused(problem.to_string()))
}

pub fn corrupt(problem: impl Display) -> Error {
    Error::Refused(format!("the image is corrupt: {problem}"))
}
