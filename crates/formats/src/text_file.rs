//! Reads a checkpoint's text and JSON files, within the limits.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use serde_json::Value;

use crate::limits::{self, Limit};
use crate::{Error, JsonExtent, Result, decode_text};

/// What a clone holds in place of a large file if Git LFS was not installed.
pub(crate) fn refuse_lfs_pointer(bytes: &[u8]) -> Result<(), String> {
    if bytes.starts_with(b"version https://git-lfs") {
        return Err("a Git LFS pointer, not the file itself: run `git lfs pull`".into());
    }
    Ok(())
}

/// `None` if there is no such file.
pub(crate) fn read(path: &Path, limit: Limit) -> Result<Option<String>> {
    let (unreadable, refused) = (|cause| Error::io(path, cause), |problem| Error::file(path, problem));
    let file = match File::open(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        file => file.map_err(unreadable)?,
    };
    let size = usize::try_from(file.metadata().map_err(unreadable)?.len()).unwrap_or(usize::MAX);
    let mut bytes = Vec::with_capacity(limit.check(size).map_err(refused)?);
    // A device has no size, and may have no end.
    file.take(size as u64).read_to_end(&mut bytes).map_err(unreadable)?;
    refuse_lfs_pointer(&bytes).map_err(refused)?;
    let text = decode_text(&bytes).map_err(|cause| refused(format!("not {} text", cause.encoding)))?;
    // UTF-32, and UTF-16 without a byte-order mark, decode without error into text that is full of NULs.
    if text.contains('\0') {
        return Err(refused("neither UTF-8 text nor UTF-16 with a byte-order mark".into()));
    }
    Ok(Some(text.into_owned()))
}

pub(crate) fn json(path: &Path, bytes: Limit, values: Limit) -> Result<Option<Value>> {
    let parse = |text: String| -> Result<Value, String> {
        check_extent(text.as_bytes(), values)?;
        let json = serde_json::from_str(&text).map_err(|cause| format!("not valid JSON: {cause}"))?;
        check_names(&json, 0).map(|()| json)
    };
    read(path, bytes)?.map(parse).transpose().map_err(|problem| Error::file(path, problem))
}

/// To be called before parsing.
pub(crate) fn check_extent(json: &[u8], limit: Limit) -> Result<(), String> {
    match JsonExtent::of(json) {
        JsonExtent { depth, .. } if depth > limits::JSON_DEPTH.most => Err(limits::JSON_DEPTH.passed()),
        JsonExtent { values, .. } if values > limit.most => Err(limit.passed()),
        _ => Ok(()),
    }
}

/// `above` is the length of the dotted name so far, which is copied for every key below it.
fn check_names(json: &Value, above: usize) -> Result<(), String> {
    let mut fields = json.as_object().into_iter().flatten();
    fields.try_for_each(|(key, child)| check_names(child, limits::NAME.check(above + key.len())? + 1))
}
