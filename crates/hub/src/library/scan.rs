//! Finds models by their files' names. What cannot be read, or is incomplete, is passed over.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;

use super::{Library, Stored};
use crate::cache::{RepoCache, is_whole};
use crate::id::ModelId;
use crate::local::{names_in, visible_entries};
use crate::select::{CONFIG, Names, Selection, TOKENIZER_FILES, gguf_models};
use crate::{Resolved, variant};

/// `OWNER/REPO/VARIANT`. It also ends a circle of links.
const DEEPEST_FOLDER: usize = 3;
/// How transformers names the classes that generate text.
const GENERATORS: [&str; 3] = ["ForCausalLM", "ForConditionalGeneration", "LMHeadModel"];

impl Library {
    /// The folder's models and then the cache's, each in the order of their paths.
    pub fn scan(&self) -> Vec<Stored> {
        let mut found = Vec::new();
        if let Some(root) = &self.folder {
            walk(root, 0, &mut found);
            // The first keeps the short id, and a namesake goes by its path.
            let mut ids = BTreeSet::new();
            for Stored { model, .. } in &mut found {
                if !ids.insert(model.name.clone()) {
                    let below = model.path.strip_prefix(root).unwrap_or(&model.path);
                    model.name = below.to_string_lossy().replace('\\', "/");
                    // At the top, a folder's path is its name.
                    if !ids.insert(model.name.clone()) {
                        model.name.push('/');
                    }
                }
            }
        }
        let repos = sorted_entries(&self.cache).into_iter();
        let repos = repos.filter_map(|name| Some(name.strip_prefix("models--")?.replacen("--", "/", 1)));
        found.extend(repos.flat_map(|repo| self.in_repository(&repo)));
        let mut ids = BTreeSet::new();
        found.retain(|stored| ids.insert(stored.model.name.clone()));
        found
    }

    /// A model that several commits have comes once for each, the newest first.
    pub(super) fn in_repository(&self, repo: &str) -> Vec<Stored> {
        let Ok(id) = ModelId::parse(repo, None) else { return Vec::new() };
        let (cache, mut found) = (RepoCache::new(&self.cache, repo), Vec::new());
        for commit in cache.commits(&id) {
            let (snapshot, listing) = (cache.snapshot(&commit), cache.listing(&commit));
            // A variant's name depends on the others, downloaded or not.
            let names = match &listing {
                Some(listing) => listing.names(),
                None => names_in(&snapshot).unwrap_or_default(),
            };
            let mut models = Vec::from_iter(checkpoint(repo.into(), &names, &snapshot));
            let ggufs = gguf_models(&names);
            let is_alone =
                ggufs.len() == 1 && matches!(Selection::new(&names, None, repo), Ok(Selection::Gguf { .. }));
            for gguf in ggufs.iter().filter(|gguf| snapshot.join(&gguf.parts()[0]).exists()) {
                let id =
                    if is_alone { repo.into() } else { format!("{repo}:{}", variant::name(gguf, &ggufs)) };
                models.extend(stored(id, &Selection::Gguf { parts: gguf.parts() }, &names, &snapshot));
            }
            if let Some(listing) = &listing {
                let whole = |name: &&String| is_whole(&snapshot.join(name), listing.entry(name));
                let files = BTreeSet::from_iter(names.iter().filter(whole).map(|name| snapshot.join(name)));
                models.retain(|model| model.files.iter().all(|file| files.contains(file)));
            }
            found.extend(models.into_iter().map(|model| Stored { repo: Some(repo.into()), ..model }));
        }
        found
    }
}

fn walk(folder: &Path, depth: usize, found: &mut Vec<Stored>) {
    let (files, folders): (Names, Names) =
        sorted_entries(folder).into_iter().partition(|name| folder.join(name).is_file());
    let name = std::path::absolute(folder).ok().and_then(|path| Some(path.file_name()?.to_str()?.into()));
    found.extend(name.and_then(|name| checkpoint(name, &files, folder)));
    for gguf in gguf_models(&files) {
        found.extend(stored(gguf.stem.into(), &Selection::Gguf { parts: gguf.parts() }, &files, folder));
    }
    // A cache that is kept in the folder has its own layout.
    for name in folders.iter().filter(|name| depth < DEEPEST_FOLDER && !name.starts_with("models--")) {
        walk(&folder.join(name), depth + 1, found);
    }
}

fn sorted_entries(folder: &Path) -> Names {
    visible_entries(folder).into_iter().flatten().collect()
}

/// Drafts have no tokenizer, and a cache is full of encoders and classifiers.
fn checkpoint(id: String, names: &Names, folder: &Path) -> Option<Stored> {
    let selection @ Selection::Safetensors { .. } = Selection::new(names, None, &id).ok()? else {
        return None;
    };
    let config: Value = serde_json::from_slice(&fs::read(folder.join(CONFIG)).ok()?).ok()?;
    let class = config["architectures"][0].as_str();
    let generates = class.is_none_or(|class| GENERATORS.iter().any(|ending| class.ends_with(ending)));
    stored(id, &selection, names, folder).filter(|_| generates && names.contains(TOKENIZER_FILES[0]))
}

fn stored(id: String, selection: &Selection, names: &Names, folder: &Path) -> Option<Stored> {
    let files =
        Vec::from_iter(selection.files(names, folder, &id).ok()?.iter().map(|name| folder.join(name)));
    let bytes = files.iter().map(|file| Some(file.metadata().ok()?.len())).sum::<Option<u64>>()?;
    Some(Stored { model: Resolved { name: id, path: selection.path_in(folder) }, bytes, files, repo: None })
}
