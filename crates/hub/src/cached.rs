//! Whether the cache already holds the whole of a model.

use std::path::{Path, PathBuf};

use crate::cache::{RepoCache, is_whole};
use crate::client::Client;
use crate::id::ModelId;
use crate::link::Link;
use crate::listing::Listing;
use crate::select::{Selection, TOKENIZER_FILES};
use crate::{Error, Options, local};

pub(crate) struct Lookup {
    pub id: ModelId,
    pub cache: RepoCache,
    /// The commit and the model's path. `None` means that the Hub must be asked.
    pub found: Option<(String, PathBuf)>,
}

/// For an argument that is known not to exist on disk.
pub(crate) fn look_up(model: &str, options: &Options) -> Result<Lookup, Error> {
    let id = ModelId::parse(model, options.revision.as_deref())?;
    let cache = RepoCache::new(&options.cache, &id.repo);
    // `models/typo` has the form of an id, and must not download a stranger's model.
    let is_below_folder =
        !Link::is_one(model.trim()) && Path::new(&id.repo).parent().is_some_and(Path::is_dir);
    if is_below_folder && !cache.folder().exists() {
        return Err(Error::NotInFolder { given: model.to_owned(), id: id.to_string() });
    }
    match find(&id, &cache, options) {
        Err(reason) if options.offline => Err(reason),
        found => Ok(Lookup { id, cache, found: found.ok() }),
    }
}

/// The newest commit that has all of the model and its path there, or else the error to give when offline.
fn find(id: &ModelId, cache: &RepoCache, options: &Options) -> Result<(String, PathBuf), Error> {
    let not_cached = || Error::NotCached {
        model: id.to_string(),
        revision: id.revision.clone(),
        cache: options.cache.clone(),
    };
    let mut newest_refusal = None;
    for commit in cache.commits(id).iter().filter(|commit| cache.snapshot(commit).is_dir()) {
        let found = match cache.listing(commit).or_else(|| fetch_listing(id, commit, cache, options)) {
            Some(listing) => check_against_listing(id, commit, cache, &listing),
            None => check_by_names(id, commit, cache),
        };
        match found.and_then(|path| path.ok_or_else(not_cached)) {
            Ok(path) => return Ok((commit.clone(), path)),
            Err(error) => newest_refusal = newest_refusal.or(Some(error)),
        }
    }
    Err(newest_refusal.unwrap_or_else(not_cached))
}

/// Another tool's snapshot may come without a listing, and then only the Hub knows what it lacks. One
/// short request is made, since the model must also start with no network.
fn fetch_listing(id: &ModelId, commit: &str, cache: &RepoCache, options: &Options) -> Option<Listing> {
    if options.offline {
        return None;
    }
    let listing = Client::best_effort(options, &id.repo).ok()?.listing(commit).ok()?;
    if let Err(error) = cache.save_listing(commit, &listing) {
        tracing::debug!("the listing of {} was not saved: {error}", id.repo);
    }
    Some(listing)
}

fn check_against_listing(
    id: &ModelId,
    commit: &str,
    cache: &RepoCache,
    listing: &Listing,
) -> Result<Option<PathBuf>, Error> {
    let (snapshot, names) = (cache.snapshot(commit), listing.names());
    let selection = Selection::new(&names, id.variant.as_deref(), &id.repo)?;
    let Ok(files) = selection.files(&names, &snapshot, &id.repo) else { return Ok(None) };
    let whole = files.iter().all(|name| is_whole(&snapshot.join(name), listing.entry(name)));
    Ok(whole.then(|| selection.path_in(&snapshot)))
}

/// Without a listing, part numbers and the index still tell what belongs, and a checkpoint is taken to
/// have a tokenizer unless it is on record that it has none.
fn check_by_names(id: &ModelId, commit: &str, cache: &RepoCache) -> Result<Option<PathBuf>, Error> {
    let snapshot = cache.snapshot(commit);
    let names = local::names_in(&snapshot)?;
    let selection = match Selection::new(&names, id.variant.as_deref(), &id.repo) {
        Ok(selection) => selection,
        Err(error @ (Error::AmbiguousVariant { .. } | Error::SplashPackage { .. })) => return Err(error),
        // The repository may well have what the snapshot does not.
        Err(_) => return Ok(None),
    };
    let accounted_for = |name: &&str| names.contains(*name) || cache.is_known_absent(commit, name);
    let has_tokenizer =
        matches!(selection, Selection::Gguf { .. }) || TOKENIZER_FILES.iter().all(accounted_for);
    let whole = has_tokenizer && selection.files(&names, &snapshot, &id.repo).is_ok();
    Ok(whole.then(|| selection.path_in(&snapshot)))
}
