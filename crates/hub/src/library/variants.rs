//! Keeps a cached GGUF model's names with its file.
//!
//! A label is what tells a file from the others of its repository, so it changes as they come and go. Each
//! label that a file has been listed under stays a name of that file, and passes to no other that was there.

use std::collections::BTreeMap;
use std::path::Path;

use super::record;
use super::snapshot::Item;
use crate::Role;

/// By variant, the file that was listed under it. The empty variant is the repository's name alone.
pub(super) type Owners = BTreeMap<String, String>;

/// Records and corrects the names of `items`, which are what `main` uses in the repository's `folder`.
pub(super) fn assign(folder: &Path, items: &mut [Item], file: Option<&Path>) {
    let is_gguf_model = |item: &&mut Item| item.role == Role::Model && !item.name.as_os_str().is_empty();
    let models = Vec::from_iter(items.iter_mut().filter(is_gguf_model));
    if models.is_empty() {
        return;
    }
    let update = |owners: &mut Owners, _| update(owners, &models);
    let owners = record::updated(file, folder, |document| &mut document.repositories, update);
    models.into_iter().for_each(|item| rename(item, &owners));
}

fn update(owners: &mut Owners, models: &[&mut Item]) {
    for item in models {
        if recorded_label(item, owners).is_some() {
            continue;
        }
        let (variant, file) = (variant_of(item), file_of(item));
        let is_new = owners.values().all(|known| *known != file);
        // A new file in place of one that has gone is its successor, as when a publisher renames it.
        let succeeds = |owner: &String| is_new && models.iter().all(|other| file_of(other) != *owner);
        if owners.get(&variant).is_none_or(succeeds) {
            owners.insert(variant, file);
        } else if is_new {
            // Otherwise this file would inherit the label once the label's owner is deleted.
            owners.insert(file.clone(), file);
        }
    }
}

fn rename(item: &mut Item, owners: &Owners) {
    let file = file_of(item);
    let is_free = |variant: &String| owners.get(variant).is_none_or(|owner| *owner == file);
    let own = owners.iter().filter(|(_, owner)| **owner == file).map(|(variant, _)| variant.clone());
    item.former.extend(own);
    item.former.retain(is_free);
    item.spellings.retain(is_free);
    if let Some(label) = recorded_label(item, owners) {
        item.variant = Some(label);
    } else if !is_free(&variant_of(item)) {
        item.variant = Some(item.spellings.first().unwrap_or(&file).clone());
    }
}

/// A label that the item has been listed under, and that still selects it.
fn recorded_label(item: &Item, owners: &Owners) -> Option<String> {
    item.labels.iter().find(|label| owners.get(*label) == Some(&file_of(item))).cloned()
}

fn variant_of(item: &Item) -> String {
    item.variant.clone().unwrap_or_default()
}

fn file_of(item: &Item) -> String {
    item.name.to_string_lossy().into_owned()
}
