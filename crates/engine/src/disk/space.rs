//! How much of a volume the disk cache may take.

use std::io;

/// What the cache leaves free on its volume.
pub const KEPT_FREE: u64 = 10 << 30;
const MAX_AUTO_LIMIT: u64 = 32 << 30;

/// `room` is the most that the cache could take of its volume.
pub fn auto_limit(room: u64) -> u64 {
    (room / 4).min(MAX_AUTO_LIMIT)
}

pub fn too_full(kept_free: u64) -> io::Error {
    let kept = kept_free as f64 / f64::from(1 << 30);
    io::Error::new(io::ErrorKind::StorageFull, format!("the volume would have less than {kept:.1} GiB free"))
}
