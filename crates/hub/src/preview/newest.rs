//! A look at what a pull would download.

use super::{Catalog, Remote};
use crate::cache::RepoCache;
use crate::client::Client;
use crate::id::ModelId;
use crate::select::Selection;
use crate::{Error, Options, Transfer};

impl Catalog {
    /// Finds `model`, or its repository's GGUF `file`, as [`pull`](crate::pull) does: at the revision's newest
    /// commit, whatever is on disk. Cancelling `transfer` ends a wait for the Hub.
    pub fn newest(
        model: &str,
        file: Option<&str>,
        options: &Options,
        transfer: &Transfer,
    ) -> Result<Self, Error> {
        let id = ModelId::parse_strictly(model, options.revision.as_deref())?;
        if options.offline {
            return Err(Error::Offline(id.to_string()));
        }
        let mut client = Client::new(options, &id.repo)?;
        client.report_to(transfer);
        let (commit, listing) = client.commit_and_listing(&id)?;
        let names = listing.names();
        let selection = match file {
            Some(file) => Selection::of_files(&names, &[file.to_owned()], &id.repo)?,
            None => Selection::new(&names, id.variant.as_deref(), &id.repo)?,
        };
        Ok(Self {
            name: id.to_string(),
            folder: RepoCache::new(&options.cache, &id.repo).snapshot(&commit),
            place: id.repo,
            names,
            selection,
            listing: Some(listing),
            remote: Some(Remote::new(client, commit.clone())?),
            commit: Some(commit),
            options: options.clone(),
        })
    }
}
