//! The bytes of a mapped file, or of a tensor that was made in memory.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;

use crate::{Error, Result};

#[derive(Debug)]
pub(crate) enum Storage {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Storage {
    pub(crate) fn map(path: &Path) -> Result<Arc<Self>> {
        let file = File::open(path).map_err(|cause| Error::io(path, cause))?;
        // SAFETY: sound while nobody rewrites the file in place. Downloads are renamed into place, and
        // the manual asks users not to overwrite a model that is being served.
        let mapping = unsafe { Mmap::map(&file) }.map_err(|cause| Error::io(path, cause))?;
        Ok(Arc::new(Self::Mapped(mapping)))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(mapping) => mapping,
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
            let _ = unsafe { mapping.unchecked_advise_range(advice, range.start, range.len()) };
        }
        #[cfg(not(unix))]
        let _ = range;
    }
}
