use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Error, Folder, Gguf, Integers, MappedFile, Result, Tensor, is_being_written};

/// A model on disk. Opening one reads its headers and maps the rest.
#[derive(Debug)]
pub enum Checkpoint {
    Gguf(Gguf),
    Folder(Folder),
}

impl Checkpoint {
    /// Opens a GGUF file (any part of a split one), a Hugging Face folder, or a safetensors file's folder.
    pub fn open(path: &Path) -> Result<Self> {
        let checkpoint = Self::survey(path)?;
        Error::first_of(path, checkpoint.unreadable()).map(|()| checkpoint)
    }

    /// Like [`open`](Self::open), but gives [`Error::Unfinished`] for a file that is being written, which may look
    /// whole or damaged. Any write after a success moves the file's times, so [`MappedFile`] sees it.
    pub fn open_finished(path: &Path) -> Result<Self> {
        let opened = Self::open(path);
        let is_unfinished =
            |file: &&Arc<MappedFile>| is_being_written(file.path()) || file.check_unchanged().is_err();
        let unfinished = match &opened {
            Ok(checkpoint) => {
                checkpoint.mapped_files().iter().find(is_unfinished).map(|file| file.path().into())
            }
            Err(Error::File { path, .. }) => is_being_written(path).then(|| path.clone()),
            Err(_) => None,
        };
        unfinished.map_or(opened, |path| Err(Error::Unfinished { path }))
    }

    /// Like [`open`](Self::open), but tensors of unsupported types are only listed, as [`unreadable`](Self::unreadable).
    pub fn survey(path: &Path) -> Result<Self> {
        if path.is_dir() {
            Folder::survey(path).map(Self::Folder)
        } else if path.is_file() && path.extension().is_some_and(|ending| ending == "safetensors") {
            let folder = path.parent().filter(|parent| parent.is_dir()).unwrap_or(Path::new("."));
            Folder::survey(folder).map(Self::Folder)
        } else {
            Gguf::survey(path).map(Self::Gguf)
        }
    }

    /// By name. Each problem completes "tensor NAME ...".
    pub fn unreadable(&self) -> &BTreeMap<String, String> {
        match self {
            Self::Gguf(gguf) => &gguf.unreadable,
            Self::Folder(folder) => &folder.unreadable,
        }
    }

    pub fn tensors(&self) -> &BTreeMap<String, Tensor> {
        match self {
            Self::Gguf(gguf) => gguf.tensors(),
            Self::Folder(folder) => folder.tensors(),
        }
    }

    /// The I32 and I64 tensors, and masks of booleans, which `tensors` leaves out.
    pub fn integers(&self) -> &BTreeMap<String, Integers> {
        match self {
            Self::Gguf(gguf) => gguf.integers(),
            Self::Folder(folder) => folder.integers(),
        }
    }

    /// The same files as [`files`](Self::files), as they were opened.
    pub fn mapped_files(&self) -> &[Arc<MappedFile>] {
        match self {
            Self::Gguf(gguf) => &gguf.mapped,
            Self::Folder(folder) => &folder.mapped,
        }
    }

    /// The files that hold the tensors.
    pub fn files(&self) -> &[PathBuf] {
        match self {
            Self::Gguf(gguf) => gguf.files(),
            Self::Folder(folder) => folder.files(),
        }
    }
}
