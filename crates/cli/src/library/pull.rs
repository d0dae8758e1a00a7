//! A download that first checks, from headers, that riffle can run what it would bring.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, bail, ensure};
use riffle_chat::Chat;
use riffle_formats::Checkpoint;
use riffle_hub::{Catalog, Error, Options, Transfer};
use riffle_model::ModelSpec;
use riffle_server::library::{Download, DownloadRequest};
use tracing::subscriber::{NoSubscriber, with_default};

use crate::load::folded;
use crate::machine;

pub struct Pull {
    pub request: DownloadRequest,
    pub options: Options,
    pub transfer: Transfer,
}

impl Pull {
    /// Returns the path of the model, or of the first of the files.
    pub fn fetch(&self) -> Result<PathBuf> {
        let DownloadRequest { repo, files, is_unchecked } = &self.request;
        let wanted = match &files[..] {
            _ if *is_unchecked => Vec::new(),
            [] => vec![None],
            files => files.iter().map(|file| Some(file.as_str())).collect(),
        };
        let mut postponed = Vec::new();
        for file in wanted {
            if !self.check(file)? {
                postponed.push(file);
            }
        }
        let path = riffle_hub::pull(repo, files, &self.options, &self.transfer)?;
        for file in postponed {
            // The path is that of the first file in alphabetical order.
            let depth = files.iter().min().map_or(0, |first| first.split('/').count());
            let snapshot = path.ancestors().nth(depth).unwrap_or(&path);
            let (name, faults) =
                (file.unwrap_or(repo), faults(&file.map_or(path.clone(), |file| snapshot.join(file))));
            ensure!(
                faults.is_empty(),
                "{name} was downloaded, but cannot be run: {faults}; `riffle rm` deletes it"
            );
        }
        Ok(path)
    }

    /// Returns whether the headers could be had.
    fn check(&self, file: Option<&str>) -> Result<bool> {
        let catalog = Catalog::newest(&self.request.repo, file, &self.options, &self.transfer)?;
        let name = file.unwrap_or(&self.request.repo);
        let faults = match catalog.preview() {
            Ok(preview) => catalog.without_stand_ins(&faults(&preview.model.path)),
            Err(
                error @ (Error::Cancelled
                | Error::Gated { .. }
                | Error::MissingFile { .. }
                | Error::InvalidIndex { .. }),
            ) => {
                bail!(error)
            }
            Err(error) => {
                tracing::warn!("{name} is checked only once it is downloaded: {error}");
                return Ok(false);
            }
        };
        ensure!(
            faults.is_empty(),
            "{name} cannot be run, so it was not downloaded: {faults}; `riffle pull --unchecked` gets it for another engine"
        );
        Ok(true)
    }
}

/// Why no machine could run it, on one line. Memory is left to the server, whose flags decide it.
fn faults(path: &Path) -> String {
    // A server has planned no memory for these vocabularies, so it holds one at a time.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let reasons =
        Checkpoint::survey(path).map_or_else(|error| vec![error.to_string()], |found| reasons(&found));
    machine::trim_heap();
    folded(&reasons).join("; ")
}

fn reasons(checkpoint: &Checkpoint) -> Vec<String> {
    let faults = ModelSpec::check(checkpoint).err().unwrap_or_default();
    // A draft or a projector can be judged only beside its model.
    if faults.iter().any(riffle_model::Error::is_companion) {
        return Vec::new();
    }
    // It would log a broken template, which --chat-template-file can replace.
    let chat = with_default(NoSubscriber::new(), || Chat::load(checkpoint));
    faults.iter().map(ToString::to_string).chain(chat.err().map(|error| error.to_string())).collect()
}

impl Download for Pull {
    fn run(&self) -> Result<(), String> {
        self.fetch().map(drop).map_err(|error| format!("{error:#}"))
    }

    fn progress(&self) -> (u64, Option<u64>) {
        (self.transfer.done_bytes(), self.transfer.total_bytes())
    }

    fn cancel(&self) {
        self.transfer.cancel();
    }
}
