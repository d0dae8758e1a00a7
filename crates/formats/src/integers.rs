//! A tensor of whole numbers, such as a draft's table of token ids. It is never a weight.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::storage::Storage;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Width {
    Bool = 1,
    I32 = 4,
    I64 = 8,
}

#[derive(Clone)]
pub struct Integers {
    pub(crate) width: Width,
    shape: Vec<usize>,
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Integers {
    /// Checks a header's claims against the file. The error completes "tensor NAME ...".
    pub(crate) fn within(
        storage: &Arc<Storage>,
        start: usize,
        width: Width,
        shape: Vec<usize>,
    ) -> Result<Self, String> {
        let bytes = shape.iter().try_fold(width as usize, |bytes, &size| bytes.checked_mul(size));
        Ok(Self { width, shape, storage: storage.clone(), range: storage.range(start, bytes)? })
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage.bytes()[self.range.clone()]
    }

    pub fn values(&self) -> Vec<i64> {
        let bytes = self.bytes();
        match self.width {
            Width::Bool => bytes.iter().map(|&byte| (byte != 0).into()).collect(),
            Width::I32 => bytes.as_chunks().0.iter().map(|&value| i32::from_le_bytes(value).into()).collect(),
            Width::I64 => bytes.as_chunks().0.iter().map(|&value| i64::from_le_bytes(value)).collect(),
        }
    }
}

impl fmt::Debug for Integers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{:?}", self.width, self.shape)
    }
}
