//! A typed, shaped view of bytes in a mapped file or in memory.

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use memmap2::Mmap;

use crate::{DType, Error, Result, blocks};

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

/// Cheap to clone: clones share the bytes.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Tensor {
    /// Checks a header's claims against the file. The error completes "tensor NAME ...".
    pub(crate) fn within(
        storage: &Arc<Storage>,
        start: usize,
        dtype: DType,
        shape: Vec<usize>,
    ) -> Result<Self, String> {
        let columns = shape.last().copied().unwrap_or(1);
        if shape.contains(&0) {
            return Err("has a dimension of 0".into());
        }
        if !columns.is_multiple_of(dtype.block_len()) {
            return Err(format!("has rows of {columns}, which are not whole {dtype} blocks"));
        }
        let bytes = shape
            .iter()
            .try_fold(1usize, |count, &size| count.checked_mul(size))
            .and_then(|count| (count / dtype.block_len()).checked_mul(dtype.block_bytes()));
        Ok(Self { dtype, shape, storage: storage.clone(), range: storage.range(start, bytes)? })
    }

    /// # Panics
    /// If `bytes` is not the size that the type and shape give.
    pub fn new(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Self {
        assert!(shape.last().is_none_or(|columns| columns.is_multiple_of(dtype.block_len())));
        assert_eq!(bytes.len(), dtype.bytes_for(shape.iter().product()));
        Self { dtype, shape: shape.into(), range: 0..bytes.len(), storage: Arc::new(Storage::Owned(bytes)) }
    }

    pub fn from_f32(shape: &[usize], values: &[f32]) -> Self {
        Self::new(DType::F32, shape, values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Outermost axis first, the reverse of GGUF's order: a matrix is `[outputs, inputs]`.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The length of the contiguous axis.
    pub fn columns(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// All the other axes together.
    pub fn rows(&self) -> usize {
        self.shape.iter().product::<usize>() / self.columns()
    }

    pub fn row_bytes(&self) -> usize {
        self.dtype.bytes_for(self.columns())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage.bytes()[self.range.clone()]
    }

    pub fn row(&self, row: usize) -> &[u8] {
        &self.bytes()[row * self.row_bytes()..][..self.row_bytes()]
    }

    /// A matrix of some of the rows, sharing their bytes.
    pub fn slice_rows(&self, rows: Range<usize>) -> Self {
        assert!(rows.start < rows.end && rows.end <= self.rows());
        let at = |row| self.range.start + row * self.row_bytes();
        Self {
            dtype: self.dtype,
            shape: vec![rows.len(), self.columns()],
            storage: self.storage.clone(),
            range: at(rows.start)..at(rows.end),
        }
    }

    pub fn to_f32(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows() * self.columns()];
        blocks::dequantize(self.dtype, self.bytes(), &mut values);
        values
    }

    /// Takes the bytes out of resident memory, for a caller that has made its own copy. They stay readable.
    pub fn release(&self) {
        self.storage.release(self.range.clone());
    }

    /// Its rows, `rows` at a time but at least one.
    pub fn pieces(&self, rows: usize) -> impl Iterator<Item = Self> {
        let (all, rows) = (self.rows(), rows.max(1));
        (0..all).step_by(rows).map(move |first| self.slice_rows(first..all.min(first + rows)))
    }

    /// The same matrix in another type, made on every core, and whether that type can hold its values.
    ///
    /// # Panics
    /// If the type is not [`WRITABLE`](blocks::WRITABLE), or the rows are not whole blocks of it.
    pub fn converted(&self, dtype: DType) -> (Self, bool) {
        let (row_bytes, fits) = (dtype.bytes_for(self.columns()), &AtomicBool::new(true));
        let mut bytes = vec![0; self.rows() * row_bytes];
        let share = self.rows().div_ceil(std::thread::available_parallelism().map_or(1, usize::from));
        std::thread::scope(|scope| {
            for (index, part) in bytes.chunks_mut(share * row_bytes).enumerate() {
                scope.spawn(move || {
                    let mut values = vec![0.0; self.columns()];
                    for (row, out) in part.chunks_mut(row_bytes).enumerate() {
                        blocks::dequantize(self.dtype, self.row(index * share + row), &mut values);
                        if !blocks::quantize(dtype, &values, out) {
                            fits.store(false, Ordering::Relaxed);
                        }
                    }
                });
            }
        });
        (Self::new(dtype, &self.shape, bytes), fits.load(Ordering::Relaxed))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
