//! The disk tier of the KV cache: a `store` of blobs, found by key. The blobs are in a `temporary` file that
//! goes with the process, or in a `persistent` folder that servers can share.

mod persistent;
mod space;
mod store;
mod temporary;

pub use persistent::DiskSettings;
#[cfg(test)]
pub use store::Store;
pub use store::{Disk, DiskStats, Key};
pub use temporary::TemporaryFile;
