//! The files of one commit, in the form that `huggingface_hub` also keeps them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::id::{is_hex, stays_inside};
use crate::select::Names;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub size: u64,
    /// Git's SHA-1: of the contents, or for an LFS file only of its pointer.
    pub blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_size: Option<u64>,
    /// Unused here, but `huggingface_hub` reads it from the listing we save.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xet_hash: Option<String>,
}

impl Entry {
    /// The checksum of the contents, which is also the blob's name in the cache.
    pub fn hash(&self) -> &str {
        self.lfs_sha256.as_ref().unwrap_or(&self.blob_id)
    }
}

/// Paths and hashes in here are safe to use as file names.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    format_version: u32,
    files: BTreeMap<String, Entry>,
}

impl Listing {
    /// `None` if a hash is malformed. Unsafe paths are only dropped: one oddly named file need not make
    /// the model beside it unusable.
    pub fn new(mut files: BTreeMap<String, Entry>) -> Option<Self> {
        files.retain(|path, _| stays_inside(path));
        let sound = |entry: &Entry| is_hex(entry.hash(), if entry.lfs_sha256.is_some() { 64 } else { 40 });
        files.values().all(sound).then_some(Self { format_version: FORMAT_VERSION, files })
    }

    pub fn from_json(json: &[u8]) -> Option<Self> {
        let stored: Self = serde_json::from_slice(json).ok()?;
        Self::new(stored.files).filter(|_| stored.format_version == FORMAT_VERSION)
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a map of strings and numbers is valid JSON")
    }

    pub fn names(&self) -> Names {
        self.files.keys().cloned().collect()
    }

    /// `name` must be one of [`Self::names`].
    pub fn entry(&self, name: &str) -> &Entry {
        &self.files[name]
    }
}
