//! The bytes of a mapped file, or of a tensor that was made in memory.

#[cfg(unix)]
mod faults;
mod file;
mod writers;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub use file::MappedFile;
use memmap2::Mmap;
pub use writers::is_being_written;

use crate::{Error, Result};

/// Makes a truncated mapping read as zeros, where SIGBUS would have killed the process. The program must then
/// pass [`MappedFile::check_unchanged`] before it believes what it has read. Windows refuses the truncation.
pub fn survive_truncation() {
    #[cfg(unix)]
    faults::install_handler();
}

#[derive(Debug)]
pub(crate) enum Storage {
    Mapped(Mapping),
    Owned(Vec<u8>),
}

/// The fields are dropped in this order.
#[derive(Debug)]
pub(crate) struct Mapping {
    #[cfg(unix)]
    _registration: faults::Registration,
    bytes: Mmap,
    file: Arc<MappedFile>,
}

impl Storage {
    pub(crate) fn map(path: &Path) -> Result<Arc<Self>> {
        let file = Arc::new(MappedFile::open(path).map_err(|cause| Error::io(path, cause))?);
        // SAFETY: another program can change these bytes. Headers are copied out and their ranges checked against
        // the mapping's fixed length, any bytes are valid weights, and `MappedFile` tells when to discard results.
        let bytes = unsafe { Mmap::map(&file.file) }.map_err(|cause| Error::io(path, cause))?;
        Ok(Arc::new(Self::Mapped(Mapping {
            #[cfg(unix)]
            _registration: faults::Registration::new(&bytes, &file),
            bytes,
            file,
        })))
    }

    pub(crate) fn file(&self) -> Option<Arc<MappedFile>> {
        match self {
            Self::Mapped(mapping) => Some(Arc::clone(&mapping.file)),
            Self::Owned(_) => None,
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(mapping) => &mapping.bytes,
            Self::Owned(bytes) => bytes,
        }
    }

    /// `bytes` is `None` if counting them overflowed.
    pub(crate) fn range(&self, start: usize, bytes: Option<usize>) -> Result<Range<usize>, String> {
        let end = bytes.and_then(|bytes| bytes.checked_add(start)).ok_or("is impossibly large")?;
        let size = self.bytes().len();
        if end > size {
            return Err(format!("ends at byte {end} of {size}: the file is truncated"));
        }
        Ok(start..end)
    }

    /// Takes a mapped range out of resident memory. A later read brings it back from the file.
    pub(crate) fn release(&self, range: Range<usize>) {
        #[cfg(unix)]
        if let Self::Mapped(mapping) = self {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the mapping is read-only and backed by a file, so its contents do not change.
            // If the advice is refused, the pages merely stay resident.
            let _ = unsafe { mapping.bytes.unchecked_advise_range(advice, range.start, range.len()) };
        }
        #[cfg(not(unix))]
        let _ = range;
    }
}
