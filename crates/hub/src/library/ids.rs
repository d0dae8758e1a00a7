//! Gives the folder's models their ids, and records them so that no later file can take one.
//!
//! Settings are kept by id, so an id stays reserved after its model has gone. Only the same files, moved or
//! copied, take it along.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::record;

/// A model as a scan finds it.
pub(super) struct ScannedModel {
    /// Below the library's folder.
    pub path: String,
    /// A file's stem or a folder's name.
    pub name: String,
    pub stamp: FileStamp,
}

/// The metadata that moving a model leaves unchanged, by which it is recognized.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct FileStamp {
    bytes: u64,
    modified_ns: u64,
}

impl FileStamp {
    pub fn new(bytes: u64, modified: Option<SystemTime>) -> Self {
        let age = modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        Self { bytes, modified_ns: age.as_nanos() as u64 }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    id: String,
    stamp: FileStamp,
}

/// By the model's path.
pub(super) type Records = BTreeMap<String, Record>;

/// An id for each of `models`, which are in the order of the scan.
pub(super) fn assign(root: &Path, models: &[ScannedModel], file: Option<&Path>) -> Vec<String> {
    let update = |records: &mut Records, is_unreadable: bool| {
        let is_first_scan = records.is_empty() && !is_unreadable;
        for model in models {
            let id = match records.get(&model.path) {
                Some(record) => record.id.clone(),
                None => new_id(records, model, models, is_first_scan),
            };
            records.insert(model.path.clone(), Record { id, stamp: model.stamp });
        }
    };
    let records = record::updated(file, root, |document| &mut document.folders, update);
    models.iter().map(|model| records[&model.path].id.clone()).collect()
}

fn new_id(
    records: &mut Records,
    model: &ScannedModel,
    models: &[ScannedModel],
    is_first_scan: bool,
) -> String {
    let has_namesake = models.iter().any(|other| other.name == model.name && other.path != model.path);
    let is_moved_here = |path: &String, record: &mut Record| {
        // A copy has a new modification time.
        let is_alike =
            record.stamp == model.stamp || (!has_namesake && record.stamp.bytes == model.stamp.bytes);
        record.id == model.name && is_alike && models.iter().all(|other| other.path != *path)
    };
    if let Some((_, record)) = records.extract_if(.., is_moved_here).next() {
        return record.id;
    }
    let is_taken = |id: &str| records.values().any(|record| record.id == id);
    // Settings from before the record were for the first model of a name. If several appear together later,
    // nothing tells which model the name means, so none gets it.
    let gets_name = (is_first_scan || !has_namesake) && !is_taken(&model.name);
    let mut id = if gets_name { model.name.clone() } else { model.path.clone() };
    while is_taken(&id) {
        id.insert_str(0, "./");
    }
    id
}
