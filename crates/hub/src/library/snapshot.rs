//! What has been downloaded of one commit.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::role;
use crate::cache::{RepoCache, is_whole};
use crate::id::is_variant;
use crate::listing::Listing;
use crate::local::names_in;
use crate::select::{Names, Selection, gguf_models, ggufs, is_weights};
use crate::split::{GgufName, Role};
use crate::variant;

/// A checkpoint, or a GGUF file or split, of which at least some weights are there.
#[derive(Clone)]
pub(super) struct Item {
    pub commit: String,
    /// The variant that the item is listed under. `None` for the repository's name alone.
    pub variant: Option<String>,
    /// The item's whole stem and its path, which name it whatever else the repository has.
    pub spellings: Vec<String>,
    /// Every label that selects this item among the files that are known now.
    pub labels: Vec<String>,
    /// Earlier variants of this item, which may still key its settings. "" is the repository's name alone.
    pub former: Vec<String>,
    /// The path of the item's first file in the repository; empty for a checkpoint.
    pub name: PathBuf,
    pub role: Role,
    pub is_whole: bool,
    /// The item's files that are on disk: links in the snapshot, and partial blobs.
    pub files: Vec<PathBuf>,
}

impl Item {
    pub fn answers_to(&self, variant: &str) -> bool {
        self.variant.iter().chain(&self.spellings).any(|own| own.eq_ignore_ascii_case(variant))
    }
}

pub(super) fn items(cache: &RepoCache, commit: &str) -> Vec<Item> {
    let (folder, listing) = (cache.snapshot(commit), cache.listing(commit));
    // A variant's name depends on the repository's other variants, downloaded or not.
    let names = listing.as_ref().map_or_else(|| names_in(&folder).unwrap_or_default(), Listing::names);
    let snapshot = Snapshot { cache, commit, folder, listing, names };
    let roles = [Role::Model, Role::Draft, Role::Projector, Role::Other];
    let ggufs = roles.into_iter().flat_map(|role| ggufs(&snapshot.names, role));
    snapshot.checkpoint().into_iter().chain(ggufs.filter_map(|gguf| snapshot.gguf(&gguf))).collect()
}

struct Snapshot<'a> {
    cache: &'a RepoCache,
    commit: &'a str,
    folder: PathBuf,
    listing: Option<Listing>,
    names: Names,
}

impl Snapshot<'_> {
    fn checkpoint(&self) -> Option<Item> {
        let selection = Selection::new(&self.names, None, "").ok()?;
        let Selection::Safetensors { .. } = selection else { return None };
        let item = self.item(&selection.files(&self.names, &self.folder, "").ok()?)?;
        Some(Item { role: role::of_checkpoint(&self.names, &self.folder), ..item })
    }

    fn gguf(&self, gguf: &GgufName) -> Option<Item> {
        let parts = gguf.parts();
        let item = self.item(&parts)?;
        let chooses = |variant: Option<&str>| matches!(Selection::new(&self.names, variant, ""), Ok(Selection::Gguf { parts: chosen }) if chosen == parts);
        let choices = gguf_models(&self.names);
        let label = choices.contains(gguf).then(|| variant::name(gguf, &choices));
        let labels = label.into_iter().chain(variant::endings(gguf.stem));
        let labels =
            Vec::from_iter(labels.filter(|name| is_variant(name) && chooses(Some(name))).map(String::from));
        let stem = labels.iter().find(|name| *name == gguf.stem);
        let spellings = Vec::from_iter(stem.into_iter().chain([&parts[0]]).cloned());
        let all = BTreeSet::from_iter(self.names.iter().filter_map(|name| GgufName::parse(name)));
        let all = Vec::from_iter(all.into_iter().filter(|other| !other.is_projector()));
        let needs_variant = all.iter().any(|other| other != gguf) || !chooses(None);
        let variant =
            labels.iter().chain(&spellings).find(|name| is_variant(name)).filter(|_| needs_variant).cloned();
        // Before files had roles, sidecars counted towards a label.
        let former = (needs_variant && all.contains(gguf)).then(|| variant::name(gguf, &all).to_owned());
        Some(Item {
            variant,
            spellings,
            labels,
            former: Vec::from_iter(former),
            name: (&parts[0]).into(),
            role: role::of_gguf(gguf, &self.folder),
            ..item
        })
    }

    /// `None` if nothing has arrived of the weights among `names`.
    fn item(&self, names: &[String]) -> Option<Item> {
        let (mut files, mut has_all, mut has_weights) = (Vec::new(), true, false);
        for name in names {
            let listed = self.listing.as_ref().filter(|_| self.names.contains(name));
            let (link, entry) = (self.folder.join(name), listed.map(|listing| listing.entry(name)));
            let is_there = entry.map_or_else(|| link.is_file(), |entry| is_whole(&link, entry));
            let partial = entry.filter(|_| !is_there).map(|entry| self.cache.partial_blob(entry));
            let count = files.len();
            files.extend([link].into_iter().chain(partial).filter(|file| file.is_file()));
            has_all &= is_there;
            has_weights |= is_weights(name) && files.len() > count;
        }
        has_weights.then(|| Item {
            commit: self.commit.to_owned(),
            variant: None,
            spellings: Vec::new(),
            labels: Vec::new(),
            former: Vec::new(),
            name: PathBuf::new(),
            role: Role::Model,
            is_whole: has_all,
            files,
        })
    }
}
