//! Chooses a draft. One that cannot be used is a warning, and the next choice is tried.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use riffle_formats::Checkpoint;
use riffle_hub::{Catalog, Options};
use riffle_model::ModelSpec;

use super::companions::{Arrangement, Origin};
use super::identity::WeightFiles;
use super::{Planner, published};
use crate::{DraftMode, DraftOptions};

impl Planner {
    pub(super) fn choose_draft(&mut self) {
        let DraftOptions { mode, model: draft_model, .. } = self.options.draft.clone();
        if matches!(mode, DraftMode::Off | DraftMode::Ngram) {
            self.warnings.extend(draft_model.as_ref().map(|_| "--draft rules out --draft-model".into()));
            return;
        }
        let origin = |own: DraftMode| if mode == own { Origin::Requested } else { Origin::Automatic };
        let paired = published::draft(self.spec.geometry()).filter(|_| mode != DraftMode::Mtp);
        if mode == DraftMode::Dflash && draft_model.is_none() && paired.is_none() {
            self.warnings
                .push("no DFlash draft is published for this model; name one with --draft-model".into());
        }
        let named = draft_model.as_deref().map(|name| (name, Origin::Requested));
        let paired =
            paired.filter(|&id| Some(id) != draft_model.as_deref()).map(|id| (id, origin(DraftMode::Dflash)));
        for (name, origin) in named.into_iter().chain(paired) {
            match self.adopt_draft(name, origin) {
                Ok(()) => {
                    self.draft = Some(name.to_owned());
                    return;
                }
                Err(error) => self.warnings.push(format!("cannot use the draft {name}: {error:#}")),
            }
        }
        if mode == DraftMode::Mtp || !matches!(self.spec.with_mtp(), Ok(None)) {
            let with_mtp = |model: &ModelSpec| model.with_mtp()?.context("the model has none");
            match self.arrange_draft(with_mtp, origin(DraftMode::Mtp)) {
                Ok(arrangement) => self.apply(arrangement),
                Err(error) => self.warnings.push(format!("cannot use an MTP layer: {error:#}")),
            }
        }
    }

    /// The model with this draft, whatever that costs.
    pub fn read_draft(&self, name: &str) -> Result<ModelSpec> {
        let path = riffle_hub::resolve(name, &self.draft_hub(name))?.path;
        Ok(self.spec.with_draft(&Checkpoint::open(&path)?)?)
    }

    /// A draft that is not on disk is downloaded only once its headers show that it will be used.
    fn adopt_draft(&mut self, name: &str, origin: Origin) -> Result<()> {
        let hub = self.draft_hub(name);
        if let Ok(found) = riffle_hub::resolve(name, &Options { offline: true, ..hub.clone() }) {
            return self.adopt_draft_file(&found.path, origin);
        }
        if origin == Origin::Automatic {
            self.check_automatic_download(name, &hub)?;
        }
        let catalog = Catalog::open(name, &hub)?;
        match catalog.preview() {
            Ok(preview) => {
                let arrangement = self.arrange_draft_file(&preview.model.path, origin);
                let (arrangement, _) = arrangement
                    .map_err(|error| anyhow::Error::msg(catalog.without_stand_ins(&format!("{error:#}"))))?;
                if !self.sources.downloads() {
                    self.draft_stand_ins = Some(catalog);
                    self.apply(arrangement);
                    return Ok(());
                }
            }
            Err(riffle_hub::Error::NoRanges { .. })
                if origin == Origin::Requested && self.sources.downloads() => {}
            Err(error) => bail!(error),
        }
        self.adopt_draft_file(&riffle_hub::resolve(name, &hub)?.path, origin)
    }

    /// Only a model from the Hub brings its draft with it, and a Hub that is out of reach does not delay its start.
    fn check_automatic_download(&self, name: &str, hub: &Options) -> Result<()> {
        let (command, is_local) = (published::pull_command(name), self.sources.is_local(&self.options.hub));
        let serve = if is_local || self.sources.downloads() { "" } else { ", and so does serve if it fits" };
        ensure!(!is_local && !hub.offline, "it is not downloaded; `{command}` fetches it{serve}");
        riffle_hub::probe(name, hub)
            .with_context(|| format!("the Hub is not answering, so run `{command}` later"))
    }

    /// `--revision` is the model's, not the draft's.
    fn draft_hub(&self, name: &str) -> Options {
        Options { revision: published::commit(name).map(String::from), ..self.options.hub.clone() }
    }

    fn adopt_draft_file(&mut self, path: &Path, origin: Origin) -> Result<()> {
        let (arrangement, checkpoint) = self.arrange_draft_file(path, origin)?;
        self.files.extend(WeightFiles::of(&checkpoint));
        self.apply(arrangement);
        Ok(())
    }

    fn arrange_draft_file(&mut self, path: &Path, origin: Origin) -> Result<(Arrangement, Checkpoint)> {
        let checkpoint = super::finished::open(path)?;
        let arrangement = self.arrange_draft(|model| Ok(model.with_draft(&checkpoint)?), origin)?;
        Ok((arrangement, checkpoint))
    }

    pub(super) fn log_draft(&self) {
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        match self.spec.draft() {
            Some(draft) => tracing::info!("Drafting with {} and n-grams", draft.kind),
            None if self.options.draft.speculation().ngrams => tracing::info!("Drafting with n-grams"),
            None => {}
        }
    }
}
