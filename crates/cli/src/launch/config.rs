//! Changes a file that belongs to the user.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jsonc_parser::ParseOptions;
use tempfile::NamedTempFile;

/// More links than this in a row are a loop.
const MAX_LINKS: usize = 40;

/// `change` gets the file's text, or none if it is missing. If it fails, the file is left as it is.
pub fn edit(path: &Path, change: impl FnOnce(&str) -> Result<String>) -> Result<()> {
    let attempt = || -> Result<()> {
        let target = follow_links(path);
        let old = match fs::read_to_string(&target) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text?,
        };
        let (mark, text) = old.split_at(if old.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 });
        let new = change(text)?;
        if new != text {
            replace(&target, &format!("{mark}{new}"))?;
        }
        Ok(())
    };
    attempt().with_context(|| format!("cannot update {}, which is left as it was", path.display()))
}

/// JSON with comments and trailing commas. Anything looser is a slip that the agent would refuse too.
pub fn jsonc() -> ParseOptions {
    ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    }
}

/// Settings are often links into a repository, and a rename would replace the link. Unlike
/// `canonicalize`, this works when the last file does not exist yet.
fn follow_links(path: &Path) -> PathBuf {
    let next = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), next).take(MAX_LINKS).last().unwrap_or_default()
}

/// A reader sees the old file or the new, never a part. A new file is private to its owner.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    if let Ok(old) = fs::metadata(path) {
        if old.permissions().readonly() {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only"));
        }
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
