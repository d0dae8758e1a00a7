//! Brings a model's files, all from one commit, into the cache.

mod blob;
mod transfer;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use indicatif::{HumanBytes, ProgressBar};

use crate::cache::{RepoCache, is_whole};
use crate::client::Client;
use crate::error::{AtPath, Error};
use crate::id::ModelId;
use crate::listing::{Entry, Listing};
use crate::projector;
use crate::select::{INDEX, Selection};
pub use transfer::Transfer;

/// What to fetch of a repository.
#[derive(Clone, Copy)]
pub(crate) enum Wanted<'a> {
    Model,
    ModelAndProjector,
    /// GGUF files by name, each with the other parts of its split. Not empty.
    Files(&'a [String]),
}

/// Returns the path of the model, or of the first of the files.
pub(crate) fn model(
    id: &ModelId,
    wanted: Wanted,
    cache: &RepoCache,
    mut client: Client,
    transfer: &Transfer,
) -> Result<PathBuf, Error> {
    client.report_to(transfer);
    let (commit, listing) = client.commit_and_listing(id)?;
    let (snapshot, names) = (cache.snapshot(&commit), listing.names());
    let selection = match wanted {
        Wanted::Files(files) => Selection::of_files(&names, files, &id.repo)?,
        _ => Selection::new(&names, id.variant.as_deref(), &id.repo)?,
    };

    // The listing goes first: it is what shows an interrupted snapshot to be incomplete. huggingface_hub
    // calls a repository corrupt if it has no folder of snapshots.
    cache.save_listing(&commit, &listing)?;
    for folder in [&snapshot, &cache.blobs()] {
        fs::create_dir_all(folder).at(folder)?;
    }

    let download = Download { client: &client, cache, commit: &commit, listing: &listing, transfer };
    if matches!(selection, Selection::Safetensors { indexed: true }) {
        download.file(INDEX, &ProgressBar::hidden())?;
    }
    let mut files = selection.files(&names, &snapshot, &id.repo)?;
    if matches!(wanted, Wanted::ModelAndProjector) && selection.is_gguf_model() {
        files.extend(projector::published(&names, &selection.path_in(&snapshot)).into_iter().next());
    }
    download.files(&id.to_string(), files)?;

    // The ref goes last, so that a failed download leaves it on a commit that works.
    cache.set_ref(id, &commit)?;
    Ok(selection.path_in(&snapshot))
}

pub(crate) struct Download<'a> {
    pub client: &'a Client,
    pub cache: &'a RepoCache,
    pub commit: &'a str,
    pub listing: &'a Listing,
    pub transfer: &'a Transfer,
}

impl Download<'_> {
    /// `what` names the files in the log.
    pub fn files(&self, what: &str, mut files: Vec<String>) -> Result<(), Error> {
        let Self { cache, commit, listing, .. } = *self;
        files.retain(|name| !is_whole(&cache.snapshot(commit).join(name), listing.entry(name)));
        let needed = self.check_space(&files)?;
        if !files.is_empty() {
            tracing::info!("downloading {what} at commit {commit}: {}", HumanBytes(needed));
        }
        let total = files.iter().map(|name| listing.entry(name).size).fold(0, u64::saturating_add);
        let bar = self.transfer.begin(total);
        files.iter().try_for_each(|name| self.file(name, bar))
    }

    fn file(&self, name: &str, bar: &ProgressBar) -> Result<(), Error> {
        let entry = self.listing.entry(name);
        self.transfer.check()?;
        bar.set_message(name.to_owned());
        let _lock = self.cache.lock(entry.hash())?;
        // Checked under the lock, whose last holder may have just finished this blob.
        if is_whole(&self.cache.blob(entry), entry) {
            bar.inc(entry.size);
        } else {
            blob::fetch(self, name, bar)?;
        }
        self.cache.link(self.commit, name, entry)
    }

    /// Returns the bytes still to come, if they fit.
    fn check_space(&self, files: &[String]) -> Result<u64, Error> {
        let entries = files.iter().map(|name| self.listing.entry(name));
        let by_blob: BTreeMap<_, _> =
            entries.map(|entry| (entry.hash(), self.bytes_to_come(entry))).collect();
        let needed = by_blob.into_values().fold(0, u64::saturating_add);
        let cache = self.cache.blobs();
        match fs4::available_space(&cache) {
            Ok(available) if available < needed => Err(Error::NoSpace { cache, needed, available }),
            // Some network file systems cannot say, which is no reason not to try.
            _ => Ok(needed),
        }
    }

    fn bytes_to_come(&self, entry: &Entry) -> u64 {
        if is_whole(&self.cache.blob(entry), entry) {
            return 0;
        }
        entry
            .size
            .saturating_sub(self.cache.partial_blob(entry).metadata().map_or(0, |partial| partial.len()))
    }
}
