//! The file that records which model each id was given to.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Once;

use serde::{Deserialize, Serialize};

use super::{ids, variants};

const VERSION: u32 = 1;

/// Each section is keyed by a folder's real path.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Document {
    version: u32,
    pub folders: BTreeMap<String, ids::Records>,
    #[serde(default)]
    pub repositories: BTreeMap<String, variants::Owners>,
}

/// The entry for `folder` after `update`, which is saved if it can be. `update` may run several times, and is
/// told if the file exists but cannot be read.
pub(super) fn updated<T: Clone + Default + PartialEq>(
    file: Option<&Path>,
    folder: &Path,
    section: fn(&mut Document) -> &mut BTreeMap<String, T>,
    update: impl Fn(&mut T, bool),
) -> T {
    static WARNING: Once = Once::new();
    let mut entry = T::default();
    let (Some(file), Ok(folder)) = (file, folder.canonicalize()) else {
        update(&mut entry, false);
        return entry;
    };
    let key = folder.to_string_lossy().into_owned();
    let warn = |error: &io::Error| {
        WARNING.call_once(|| tracing::warn!("cannot record the models' ids in {}: {error}", file.display()));
    };
    let Ok(mut document) = read(file).inspect_err(warn) else {
        update(&mut entry, true);
        return entry;
    };
    let stored = section(&mut document).remove(&key).unwrap_or_default();
    entry.clone_from(&stored);
    update(&mut entry, false);
    if entry != stored {
        let edit = |document: &mut Document| {
            let current = section(document).entry(key).or_default();
            update(current, false);
            entry.clone_from(current);
        };
        rewrite(file, edit).unwrap_or_else(|error| warn(&error));
    }
    entry
}

/// Reads the file again under a lock, since another process may have written it meanwhile.
fn rewrite(file: &Path, edit: impl FnOnce(&mut Document)) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    // Windows locks no file that is open only for appending.
    let lock_file =
        File::options().create(true).read(true).append(true).open(file.with_added_extension("lock"))?;
    lock_file.lock()?;
    let mut document = read(file)?;
    edit(&mut document);
    let mut staged = tempfile::NamedTempFile::new_in(folder)?;
    staged.write_all(&serde_json::to_vec_pretty(&document)?)?;
    staged.as_file().sync_all()?;
    staged.persist(file)?;
    Ok(())
}

fn read(file: &Path) -> io::Result<Document> {
    let text = match crate::text_file::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Ok(Document { version: VERSION, ..Document::default() });
        }
        text => text?,
    };
    let document: Document = serde_json::from_str(&text)?;
    if document.version != VERSION {
        return Err(io::Error::other(format!("it has version {}, not {VERSION}", document.version)));
    }
    Ok(document)
}
