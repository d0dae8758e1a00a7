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
    /// For a plan that is never started. The catalog keeps its stand-in files alive.
    Headers {
        model: Arc<Catalog>,
        hub: Options,
    },
}

impl Sources {
    pub fn hub(&self) -> &Options {
        let (Self::Downloads { hub, .. } | Self::Headers { hub, .. }) = self;
        hub
    }

    pub fn downloads(&self) -> bool {
        matches!(self, Self::Downloads { .. })
    }

    /// Whether the model was named by a path, and not by a repository.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Downloads { model, hub } => !model.is_from_hub(hub),
            Self::Headers { model, .. } => model.commit().is_none(),
        }
    }

    pub fn projector(&self) -> Result<Option<PathBuf>> {
        match self {
            Self::Downloads { model, hub } => Ok(riffle_hub::projector(model, hub)?),
            Self::Headers { model, .. } => model.preview_projector().map_err(unseen),
        }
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
