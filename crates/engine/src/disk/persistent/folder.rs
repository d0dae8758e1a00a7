//! The names in a cache directory. Nothing with another name is ever counted or deleted.
//!
//! ```text
//! riffle.ledger
//! NAMESPACE/KEY.riffle             a segment, named after its first blob
//! NAMESPACE/KEY.riffle-part        being created
//! ```

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

use super::Key;

pub const LOCK_FILE: &str = "riffle.ledger";
pub const SEGMENT: &str = "riffle";
pub const PART: &str = "riffle-part";

pub fn segment_path(folder: &Path, key: &Key) -> PathBuf {
    folder.join(hex::encode(key)).with_extension(SEGMENT)
}

/// Splits a file name into its key, of 64 hex digits, and its extension. Capitals are refused, since no
/// lookup would find such a file.
pub fn parse(name: &OsStr) -> Option<(Key, &str)> {
    let name = name.to_str()?;
    let (digits, extension) = name.split_once('.').unwrap_or((name, ""));
    let key = hex::FromHex::from_hex(digits).ok()?;
    (!digits.contains(char::is_uppercase)).then_some((key, extension))
}

/// Creates a folder and its parents for the user alone. One that exists keeps its mode.
pub fn create(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Like [`create`], but an existing folder is made private too, which fails if another user owns it.
pub fn create_private(path: &Path) -> io::Result<()> {
    create(path)?;
    #[cfg(unix)]
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    Ok(())
}

/// Opens for writing; a file that this creates is the user's alone.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true);
    options
}

/// Deletes the cache's files in a folder, and the folder if that empties it.
pub fn remove(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is_ours = matches!(parse(&name), Some((_, SEGMENT | PART)));
        if is_ours && entry.file_type().is_ok_and(|kind| kind.is_file()) {
            drop(fs::remove_file(entry.path()));
        }
    }
    drop(fs::remove_dir(folder));
}
