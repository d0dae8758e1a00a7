//! Where a persistent cache is, and how large it may grow.

use std::path::PathBuf;

#[derive(Clone, Debug)]
pub struct DiskSettings {
    pub directory: PathBuf,
    /// A hash of all that the blobs depend on. Other namespaces' blobs are never read.
    pub namespace: [u8; 32],
    /// For the whole directory. `None` chooses from the volume's free space.
    pub max_bytes: Option<u64>,
}
