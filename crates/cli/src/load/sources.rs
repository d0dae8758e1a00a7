//! Where a plan gets its draft and its projector: by downloading them, or only their headers.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use riffle_hub::{Catalog, Options, Resolved};

pub enum Sources {
    Downloads {
        model: Resolved,
        hub: Options,
    },
    /// For a plan that is never started. The catalogs keep their stand-in files alive.
    Headers {
        model: Arc<Catalog>,
        drafts: Vec<Catalog>,
        hub: Options,
    },
}

impl Sources {
    pub fn draft(&mut self, name: &str) -> Result<PathBuf> {
        // `--revision` is the model's.
        let own = |hub: &Options| Options { revision: None, ..hub.clone() };
        match self {
            Self::Downloads { hub, .. } => Ok(riffle_hub::resolve(name, &own(hub))?.path),
            Self::Headers { drafts, hub, .. } => {
                let catalog = Catalog::open(name, &own(hub)).map_err(unseen)?;
                let path = catalog.preview()?.model.path;
                drafts.push(catalog);
                Ok(path)
            }
        }
    }

    pub fn projector(&self) -> Result<Option<PathBuf>> {
        match self {
            Self::Downloads { model, hub } => Ok(riffle_hub::projector(model, hub)?),
            Self::Headers { model, .. } => model.preview_projector().map_err(unseen),
        }
    }

    /// Has a message name the drafts' own files.
    pub fn without_stand_ins(&self, message: &str) -> String {
        let drafts = if let Self::Headers { drafts, .. } = self { &drafts[..] } else { &[] };
        drafts.iter().fold(message.to_owned(), |message, draft| draft.without_stand_ins(&message))
    }
}

fn unseen(error: riffle_hub::Error) -> anyhow::Error {
    match error {
        riffle_hub::Error::NotCached { model, .. } => {
            anyhow!("{model} is not downloaded, so this plan leaves it out; serve would fetch it")
        }
        other => other.into(),
    }
}
