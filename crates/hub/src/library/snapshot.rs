//! What has been downloaded of one commit.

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
    /// What it is listed under, if not under the repository's name alone.
    pub variant: Option<String>,
    /// Other variants that choose it.
    pub spellings: Vec<String>,
    /// Its first file in the repository; empty for a checkpoint.
    pub name: PathBuf,
    pub role: Role,
    pub is_whole: bool,
    /// Those that are there: links in the snapshot, and partial blobs.
    pub files: Vec<PathBuf>,
}

impl Item {
    pub fn answers_to(&self, variant: &str) -> bool {
        self.variant.iter().chain(&self.spellings).any(|own| own.eq_ignore_ascii_case(variant))
    }
}

pub(super) fn items(cache: &RepoCache, commit: &str) -> Vec<Item> {
    let (folder, listing) = (cache.snapshot(commit), cache.listing(commit));
    // A variant's name depends on the others, downloaded or not.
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
        let spellings =
            label.into_iter().chain(variant::endings(gguf.stem)).filter(|name| chooses(Some(name)));
        let mut spellings = Vec::from_iter(spellings.chain([&*parts[0]]).map(String::from));
        let has_company = self
            .names
            .iter()
            .filter_map(|name| GgufName::parse(name))
            .any(|other| other != *gguf && !other.is_projector());
        let variant =
            spellings.iter().find(|name| is_variant(name)).filter(|_| has_company || !chooses(None)).cloned();
        spellings.sort();
        spellings.dedup();
        spellings.retain(|spelling| Some(spelling) != variant.as_ref());
        Some(Item {
            variant,
            spellings,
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
            name: PathBuf::new(),
            role: Role::Model,
            is_whole: has_all,
            files,
        })
    }
}
