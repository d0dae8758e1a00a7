//! What cached state depends on, so that none is read under other weights, formats or kernels.

use std::fs::{File, Metadata};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use riffle_engine::ModelFiles;
use riffle_formats::{Checkpoint, MappedFile, Tensor};
use sha2::{Digest, Sha256};

use super::Planner;
use crate::LoadOptions;
use crate::process::executable;

/// Hashed from the middle of each tensor.
const SAMPLE_BYTES: usize = 256;

/// Every file that a plan reads weights from: the model's parts, its draft's and its projector.
#[derive(Clone)]
pub struct WeightFiles(Vec<Arc<MappedFile>>);

impl WeightFiles {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        Self(checkpoint.mapped_files().to_vec())
    }

    pub fn extend(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|file| file.metadata().len()).sum()
    }
}

impl ModelFiles for WeightFiles {
    fn check(&self) -> Result<(), String> {
        self.0.iter().try_for_each(|file| file.check_unchanged()).map_err(|error| error.to_string())
    }

    fn paths(&self) -> Vec<PathBuf> {
        self.0.iter().map(|file| file.path().to_owned()).collect()
    }
}

impl Planner {
    /// The key of a persistent cache. It hashes a few bytes of each tensor; the files' stamps cover the rest.
    pub(super) fn cache_namespace(&self) -> io::Result<[u8; 32]> {
        let mut hash = Sha256::new();
        // Any change to a kernel, a layout, a dependency or the compiler changes the executable.
        io::copy(&mut File::open(executable()?)?, &mut hash)?;
        hash.update(env!("CARGO_PKG_VERSION"));
        let stamps: Vec<_> = self.files.0.iter().map(|file| stamp(file.metadata())).collect();
        // The spec has every key that is used, each weight's name, type and shape, --quantize, and any YaRN.
        let Self { spec, options: LoadOptions { kv_format, state_format, .. }, .. } = self;
        let backend = self.hardware.describe_backend().map_err(io::Error::other)?;
        hash.update(format!("{:?}", (spec, stamps, kv_format, state_format, backend)));
        let tensors = self.checkpoint().tensors();
        for (name, tensor) in tensors {
            let middle = &tensor.bytes()[tensor.bytes().len() / 2..];
            hash.update(name);
            hash.update(&middle[..middle.len().min(SAMPLE_BYTES)]);
            tensor.release();
        }
        // Reading one tensor pages part of its neighbours back in.
        tensors.values().for_each(Tensor::release);
        Ok(hash.finalize().into())
    }
}

/// Changes whenever the file may have. A tool can set the modification time back, but not the change time.
pub fn stamp(metadata: &Metadata) -> String {
    #[cfg(unix)]
    let origin = {
        use std::os::unix::fs::MetadataExt;
        (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
    };
    #[cfg(not(unix))]
    let origin = metadata.created().ok();
    format!("{:?}", (metadata.len(), metadata.modified().ok(), origin))
}
