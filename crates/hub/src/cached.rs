//! Whether the cache already holds the whole of a model.

use std::path::PathBuf;

use crate::cache::{RepoCache, is_whole};
use crate::client::Client;
use crate::id::ModelId;
use crate::listing::Listing;
use crate::select::{Selection, TOKENIZER_FILES};
use crate::{Error, Options, local};

/// The newest commit that has all of the model and its path there, or else the error to give when offline.
pub(crate) fn find(id: &ModelId, cache: &RepoCache, options: &Options) -> Result<(String, PathBuf), Error> {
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
/// short try is all this gets, since the model must also start with no network.
fn fetch_listing(id: &ModelId, commit: &str, cache: &RepoCache, options: &Options) -> Option<Listing> {
    if options.offline {
        return None;
    }
    let listing = Client::impatient(options, &id.repo).ok()?.listing(commit).ok()?;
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
