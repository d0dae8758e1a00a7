//! Sizes in messages.

use std::fmt;

/// A count of bytes that displays as a flag would take it, such as `512MiB`.
#[derive(Clone, Copy, Debug)]
pub struct ByteSize(pub usize);

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 as f64 / f64::from(1 << 20) {
            mebibytes @ 10_240.0.. => write!(f, "{:.1}GiB", mebibytes / 1024.0),
            mebibytes @ 10.0.. => write!(f, "{mebibytes:.0}MiB"),
            mebibytes => write!(f, "{mebibytes:.1}MiB"),
        }
    }
}
