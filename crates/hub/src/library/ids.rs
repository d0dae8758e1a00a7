//! Gives the folder's models their ids, and records them so that no later file can take one.
//!
//! Settings are kept by id, so an id stays reserved after its model has gone. Only the same files, moved, take
//! it along.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Once;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// A model as a scan finds it.
pub(super) struct Sighting {
    /// Below the library's folder.
    pub path: String,
    /// A file's stem or a folder's name.
    pub name: String,
    pub stamp: Stamp,
}

/// What a move leaves unchanged.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    bytes: u64,
    modified_ns: u64,
}

impl Stamp {
    pub fn new(bytes: u64, modified: Option<SystemTime>) -> Self {
        let age = modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        Self { bytes, modified_ns: age.as_nanos() as u64 }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    id: String,
    stamp: Stamp,
}

/// By the model's path.
type Records = BTreeMap<String, Record>;

#[derive(Serialize, Deserialize)]
struct Document {
    version: u32,
    folders: BTreeMap<String, Records>,
}

/// One for each of `models`. If `file` cannot be used, the models are named as if they were all new.
pub(super) fn assign(root: &Path, models: &[Sighting], file: Option<&Path>) -> Vec<String> {
    static WARNING: Once = Once::new();
    let mut records = Records::new();
    if let Some(file) = file
        && let Err(error) = synchronize(file, root, models, &mut records)
    {
        WARNING.call_once(|| tracing::warn!("cannot record the models' ids in {}: {error}", file.display()));
    }
    update(&mut records, models);
    models.iter().map(|model| records[&model.path].id.clone()).collect()
}

/// Brings the file up to date. `records` gets what could be read, even if nothing can be written.
fn synchronize(file: &Path, root: &Path, models: &[Sighting], records: &mut Records) -> io::Result<()> {
    let key = root.canonicalize()?.to_string_lossy().into_owned();
    let stored = read(file)?.folders.remove(&key).unwrap_or_default();
    records.clone_from(&stored);
    update(records, models);
    if *records == stored {
        return Ok(());
    }

    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    // Windows locks no file that is open only for appending.
    let turn =
        File::options().create(true).read(true).append(true).open(file.with_added_extension("lock"))?;
    turn.lock()?;
    // Another process may have written it meanwhile.
    let mut document = read(file)?;
    let current = document.folders.entry(key).or_default();
    update(current, models);
    records.clone_from(current);
    let mut staged = tempfile::NamedTempFile::new_in(folder)?;
    staged.write_all(&serde_json::to_vec_pretty(&document)?)?;
    staged.as_file().sync_all()?;
    staged.persist(file)?;
    Ok(())
}

fn read(file: &Path) -> io::Result<Document> {
    let text = match fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Ok(Document { version: VERSION, folders: BTreeMap::new() });
        }
        text => text?,
    };
    let document: Document = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    if document.version != VERSION {
        return Err(io::Error::other(format!("it has version {}, not {VERSION}", document.version)));
    }
    Ok(document)
}

/// Gives each of `models` a record.
fn update(records: &mut Records, models: &[Sighting]) {
    for model in models {
        let id = match records.get(&model.path) {
            Some(record) => record.id.clone(),
            None => new_id(records, model, models),
        };
        records.insert(model.path.clone(), Record { id, stamp: model.stamp });
    }
}

fn new_id(records: &mut Records, model: &Sighting, models: &[Sighting]) -> String {
    let is_moved_here = |path: &String, record: &mut Record| {
        record.id == model.name
            && record.stamp == model.stamp
            && models.iter().all(|other| other.path != *path)
    };
    if let Some((_, record)) = records.extract_if(.., is_moved_here).next() {
        return record.id;
    }
    let is_taken = |id: &str| records.values().any(|record| record.id == id);
    // Of namesakes that appear together, nothing tells which one the name's settings were meant for.
    let has_namesake = models.iter().any(|other| other.name == model.name && other.path != model.path);
    let mut id = if has_namesake || is_taken(&model.name) { model.path.clone() } else { model.name.clone() };
    while is_taken(&id) {
        id.insert_str(0, "./");
    }
    id
}
