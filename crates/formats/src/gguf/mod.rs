//! The GGUF container.

mod metadata;
mod reader;
mod rewrite;
mod writer;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use metadata::{Metadata, Value};
pub use writer::write_gguf;

use crate::storage::{MappedFile, Storage};
use crate::{Error, Integers, Result, Tensor, limits};

const MAGIC: &[u8; 4] = b"GGUF";
const DEFAULT_ALIGNMENT: usize = 32;

#[derive(Debug)]
pub struct Gguf {
    metadata: Metadata,
    tensors: BTreeMap<String, Tensor>,
    integers: BTreeMap<String, Integers>,
    pub(crate) unreadable: BTreeMap<String, String>,
    files: Vec<PathBuf>,
    pub(crate) mapped: Vec<Arc<MappedFile>>,
    /// The names of all the tensors, as the files list them.
    order: Vec<String>,
    /// The first file, and where in it each key lies with its value.
    storage: Arc<Storage>,
    key_ranges: Vec<(String, Range<usize>)>,
}

impl Gguf {
    /// Given any part of a split file, opens all of them.
    pub fn open(path: &Path) -> Result<Self> {
        let file = Self::survey(path)?;
        Error::first_of(path, &file.unreadable).map(|()| file)
    }

    /// The keys in the file's first page, where converters put `general.architecture` and `general.type`.
    pub fn leading_keys(path: &Path) -> Result<Metadata> {
        reader::leading_keys(path)
    }

    /// A GGUF that exists only in memory.
    pub fn in_memory(metadata: Metadata, tensors: BTreeMap<String, Tensor>) -> Self {
        Self {
            metadata,
            order: tensors.keys().cloned().collect(),
            tensors,
            integers: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            files: Vec::new(),
            mapped: Vec::new(),
            storage: Storage::Owned(Vec::new()).into(),
            key_ranges: Vec::new(),
        }
    }

    pub(crate) fn survey(path: &Path) -> Result<Self> {
        let given = reader::read(path)?;
        let count = given.metadata.integer("split.count")?.unwrap_or(1);
        if count <= 1 {
            return Ok(given);
        }
        let parts = usize::try_from(count).unwrap_or(usize::MAX);
        limits::FILES.check(parts).map_err(|problem| Error::file(path, problem))?;
        let stem = split_stem(path, count).ok_or_else(|| {
            Error::file(
                path,
                format!("one of {count} parts, but not named like NAME-00001-of-{count:05}.gguf"),
            )
        })?;
        let read_part = |index: i64| {
            let path = path.with_file_name(format!("{stem}-{:05}-of-{count:05}.gguf", index + 1));
            let part = reader::read(&path)?;
            if part.metadata.integer("split.no")? != Some(index) {
                return Err(Error::file(
                    &path,
                    format!("split.no does not say that this is part {}", index + 1),
                ));
            }
            Ok(part)
        };
        let mut whole = if given.metadata.integer("split.no")? == Some(0) { given } else { read_part(0)? };
        for index in 1..count {
            whole.absorb(read_part(index)?)?;
        }
        let found = whole.order.len();
        match whole.metadata.integer("split.tensors.count")? {
            Some(promised) if promised != found as i64 => {
                Err(Error::file(path, format!("the parts hold {found} tensors, but should hold {promised}")))
            }
            _ => Ok(whole),
        }
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Each key with its whole entry as stored, in the file's order. The `split.*` keys are left out.
    pub fn encoded_keys(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let kept =
            self.key_ranges.iter().filter(|(key, _)| self.files.len() == 1 || !key.starts_with("split."));
        kept.map(|(key, range)| (key.as_str(), &self.storage.bytes()[range.clone()]))
    }

    pub fn tensors(&self) -> &BTreeMap<String, Tensor> {
        &self.tensors
    }

    /// The I32 and I64 tensors, which `tensors` leaves out.
    pub fn integers(&self) -> &BTreeMap<String, Integers> {
        &self.integers
    }

    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name) || self.integers.contains_key(name)
    }

    fn absorb(&mut self, part: Self) -> Result<()> {
        let count = self.order.len() + part.order.len();
        limits::TENSORS.check(count).map_err(|problem| Error::file(&self.files[0], problem))?;
        if let Some(name) = part.tensors.keys().chain(part.integers.keys()).find(|name| self.has(name)) {
            return Err(Error::file(&part.files[0], format!("tensor {name} is in two parts")));
        }
        self.tensors.extend(part.tensors);
        self.integers.extend(part.integers);
        self.unreadable.extend(part.unreadable);
        self.files.extend(part.files);
        self.mapped.extend(part.mapped);
        self.order.extend(part.order);
        Ok(())
    }
}

/// `NAME`, from `NAME-00002-of-00003.gguf`.
fn split_stem(path: &Path, count: i64) -> Option<&str> {
    let numbered = path.file_name()?.to_str()?.strip_suffix(&format!("-of-{count:05}.gguf"))?;
    Some(numbered.rsplit_once('-')?.0)
}
