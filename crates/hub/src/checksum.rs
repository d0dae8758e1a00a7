//! The two hashes that the Hub publishes.

use std::io;

use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::listing::Entry;

pub(crate) enum Checksum {
    Lfs(Sha256),
    GitBlob(Sha1),
}

impl Checksum {
    pub fn new(entry: &Entry) -> Self {
        match entry.lfs_sha256 {
            Some(_) => Self::Lfs(Sha256::new()),
            None => Self::GitBlob(Sha1::new_with_prefix(format!("blob {}\0", entry.size))),
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Lfs(hasher) => hasher.update(bytes),
            Self::GitBlob(hasher) => hasher.update(bytes),
        }
    }

    pub fn matches(self, entry: &Entry) -> bool {
        let digest = match self {
            Self::Lfs(hasher) => format!("{:x}", hasher.finalize()),
            Self::GitBlob(hasher) => format!("{:x}", hasher.finalize()),
        };
        digest.eq_ignore_ascii_case(entry.hash())
    }
}

impl io::Write for Checksum {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
