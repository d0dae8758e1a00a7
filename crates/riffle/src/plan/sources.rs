//! Where a plan gets its draft and its projector: by downloading them, or only their headers.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use riffle_hub::{Catalog, Options, Resolved};

pub enum Sources {
    Downloads(Resolved),
    /// For an inspection. The catalog keeps its stand-in files alive.
    Headers(Arc<Catalog>),
}

impl Sources {
    pub fn downloads(&self) -> bool {
        matches!(self, Self::Downloads(_))
    }

    /// Whether the model was named by a path, and not by a repository.
    pub fn is_local(&self, hub: &Options) -> bool {
        match self {
            Self::Downloads(model) => !model.is_from_hub(hub),
            Self::Headers(model) => model.commit().is_none(),
        }
    }

    pub fn projector(&self, hub: &Options) -> Result<Option<PathBuf>> {
        match self {
            Self::Downloads(model) => Ok(riffle_hub::projector(model, hub)?),
            Self::Headers(model) => model.preview_projector().map_err(explain_missing),
        }
    }
}

fn explain_missing(error: riffle_hub::Error) -> anyhow::Error {
    match error {
        riffle_hub::Error::NotCached { model, .. } => {
            anyhow!("{model} is not downloaded, so this plan leaves it out; serve would fetch it")
        }
        other => other.into(),
    }
}
