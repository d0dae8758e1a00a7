//! How much a model's files may claim. Each limit is checked before the work that it bounds.

const MIB: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub most: usize,
    unit: &'static str,
}

/// Tensors in a whole model. Experts that have a tensor each, with their scales, come to some 400,000.
pub(crate) const TENSORS: Limit = Limit { most: 1 << 20, unit: "tensors" };
pub(crate) const FILES: Limit = Limit { most: 1 << 12, unit: "files" };
/// The name of a tensor or a key. A JSON key counts with the keys above it, since it is read as one dotted name.
pub(crate) const NAME: Limit = Limit { most: 512, unit: "bytes in a name" };

pub(crate) const GGUF_HEADER: Limit = Limit { most: 256 * MIB, unit: "bytes in the header" };
pub(crate) const GGUF_KEYS: Limit = Limit { most: 1 << 16, unit: "keys" };
/// Each array entry takes 32 bytes once it is read. A vocabulary of 262,144 with its merges has 1.3 million.
pub(crate) const GGUF_ENTRIES: Limit = Limit { most: 1 << 23, unit: "entries in all arrays" };
pub(crate) const GGUF_DIMENSIONS: Limit = Limit { most: 4, unit: "dimensions" };

/// The limit that the safetensors format itself sets.
pub(crate) const SAFETENSORS_HEADER: Limit = Limit { most: 100_000_000, unit: "bytes in the header" };
pub(crate) const SAFETENSORS_DIMENSIONS: Limit = Limit { most: 8, unit: "dimensions" };

/// For the files that list every token or every tensor.
pub(crate) const LIST_BYTES: Limit = Limit { most: 128 * MIB, unit: "bytes" };
pub(crate) const LIST_VALUES: Limit = Limit { most: 1 << 22, unit: "JSON values" };
/// For `config.json` and its like.
pub(crate) const SETTINGS_BYTES: Limit = Limit { most: 16 * MIB, unit: "bytes" };
pub(crate) const SETTINGS_VALUES: Limit = Limit { most: 1 << 19, unit: "JSON values" };
pub(crate) const JSON_DEPTH: Limit = Limit { most: 64, unit: "levels of nesting" };

impl Limit {
    /// The error completes "FILE: ..." or "tensor NAME ...".
    pub fn check(self, count: usize) -> Result<usize, String> {
        if count > self.most {
            return Err(format!("has {count} {}, beyond the limit of {}", self.unit, self.most));
        }
        Ok(count)
    }

    /// An error that leaves out the count.
    pub fn passed(self) -> String {
        format!("is beyond the limit of {} {}", self.most, self.unit)
    }
}
