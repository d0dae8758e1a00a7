//! The hub's small text files, which an editor or a shell may have saved with a byte-order mark.

use std::path::Path;
use std::{fs, io};

use riffle_formats::decode_text;

pub fn read(path: &Path) -> io::Result<String> {
    let bytes = fs::read(path)?;
    decode_text(&bytes).map(String::from).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
}
