//! Finds an MTP layer: in the target's own checkpoint, or in a GGUF beside it.

use std::sync::Arc;

use riffle_formats::Checkpoint;

use super::DEPTH;
use crate::arch::{AnyArchitecture, read_mtp_file};
use crate::config::{Config, Source};
use crate::draft::trimmed::Trimmed;
use crate::weights::{Tensors, adjusted};
use crate::{DraftShape, Error, Result};

#[derive(Debug)]
pub struct MtpSpec {
    /// Of the file that holds the layer. Its geometry is the target's, but its conventions may not be.
    pub(super) config: Config,
    pub(super) architecture: AnyArchitecture,
    pub(super) tensors: Arc<Tensors>,
    pub(super) is_sidecar: bool,
    /// FastMTP's `d2t`.
    pub(super) trimmed: Option<Trimmed>,
}

impl MtpSpec {
    /// `None` if the checkpoint is something else.
    pub fn sidecar(
        checkpoint: &Checkpoint,
        target: &Config,
        target_architecture: &AnyArchitecture,
    ) -> Result<Option<Self>> {
        let Some((config, architecture)) = read_mtp_file(checkpoint)? else { return Ok(None) };
        check_fit((&config, &architecture), (target, target_architecture))?;
        let trimmed = Trimmed::read(checkpoint, target.vocabulary)?;
        Ok(Some(Self {
            tensors: adjusted(checkpoint, &config)?.into(),
            config,
            architecture,
            is_sidecar: true,
            trimmed,
        }))
    }

    /// `None` if the model has no such layer. Some files declare one and leave its tensors out.
    pub fn inside(tensors: &Arc<Tensors>, target: &Config, architecture: &AnyArchitecture) -> Option<Self> {
        let spec = Self {
            config: target.clone(),
            architecture: architecture.clone(),
            tensors: tensors.clone(),
            is_sidecar: false,
            trimmed: None,
        };
        // MLX drops the layer, and those who put it back disagree about its norms.
        (!target.source.is_converted() && tensors.keys().any(|name| spec.is_in_layer(name))).then_some(spec)
    }

    pub fn shape(&self) -> DraftShape {
        let kind = if self.trimmed.is_some() { "fastmtp" } else { "mtp" };
        DraftShape { kind, depth: DEPTH, rows: DEPTH + 1, is_sequential: true }
    }

    /// What the tensors around the decoder layer start with.
    pub(super) fn prefix(&self) -> String {
        if self.config.source.is_gguf() {
            format!("blk.{}.nextn.", self.config.layers)
        } else {
            "mtp.".into()
        }
    }

    /// Of several MTP layers, the first is run at every depth.
    pub(super) fn is_in_layer(&self, name: &str) -> bool {
        match self.config.source {
            Source::Gguf => name.starts_with(&format!("blk.{}.", self.config.layers)),
            Source::HuggingFace { .. } => {
                name.starts_with("mtp.layers.0.")
                    || name.starts_with("mtp.") && !name.starts_with("mtp.layers.")
            }
        }
    }
}

/// A layer that differs from the target's in any size was trained for another model.
fn check_fit(sidecar: (&Config, &AnyArchitecture), target: (&Config, &AnyArchitecture)) -> Result<()> {
    let differs = |own: &str, wanted: &str| format!("is {own}, but the model's is {wanted}");
    let name = sidecar.0.architecture;
    if name != target.0.architecture {
        return Err(Error::key("general.architecture", differs(name, target.0.architecture)));
    }
    let keys = |(config, architecture): (&Config, &AnyArchitecture)| {
        [("embedding_length", config.hidden.to_string())].into_iter().chain(architecture.mtp_keys())
    };
    if let Some(((key, own), (_, wanted))) =
        keys(sidecar).zip(keys(target)).find(|(own, wanted)| own != wanted)
    {
        return Err(Error::key(format!("{name}.{key}"), differs(&own, &wanted)));
    }
    match [sidecar.0.vocabulary, target.0.vocabulary] {
        [own, wanted] if own != wanted => {
            Err(Error::tensor("token_embd.weight", format!("has {own} tokens, but the model has {wanted}")))
        }
        _ => Ok(()),
    }
}
