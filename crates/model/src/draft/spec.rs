//! A draft before it is loaded.

use std::sync::Arc;

use riffle_formats::Checkpoint;
use riffle_ops::Backend;

use super::Draft;
use super::assistant::AssistantSpec;
use super::dflash::DflashSpec;
use super::mtp::MtpSpec;
use crate::arch::AnyArchitecture;
use crate::config::Config;
use crate::loader::Loader;
use crate::weights::Tensors;
use crate::{DraftShape, Error, Result};

#[derive(Debug)]
pub enum DraftSpec {
    Dflash(DflashSpec),
    Mtp(MtpSpec),
    Assistant(AssistantSpec),
}

impl DraftSpec {
    /// A draft in a checkpoint of its own. Its keys are checked against the target's.
    pub fn read(checkpoint: &Checkpoint, target: &Config, architecture: &AnyArchitecture) -> Result<Self> {
        if let Some(spec) = AssistantSpec::read(checkpoint, target)? {
            return Ok(Self::Assistant(spec));
        }
        if let Some(spec) = DflashSpec::read(checkpoint, target)? {
            return Ok(Self::Dflash(spec));
        }
        MtpSpec::sidecar(checkpoint, target, architecture)?.map(Self::Mtp).ok_or(Error::NotADraft)
    }

    /// The MTP layer in the target's own checkpoint, if there is one.
    pub fn inside(tensors: &Arc<Tensors>, target: &Config, architecture: &AnyArchitecture) -> Option<Self> {
        MtpSpec::inside(tensors, target, architecture).map(Self::Mtp)
    }

    pub fn shape(&self) -> DraftShape {
        match self {
            Self::Dflash(spec) => spec.shape(),
            Self::Mtp(spec) => spec.shape(),
            Self::Assistant(_) => AssistantSpec::SHAPE,
        }
    }

    /// Comes once the target has been loaded.
    pub fn load<'a, B: Backend>(&'a self, loader: &mut Loader<'a, B>) -> Result<Box<dyn Draft<B>>> {
        Ok(match self {
            Self::Dflash(spec) => Box::new(spec.load(loader)?),
            Self::Mtp(spec) => Box::new(spec.load(loader)?),
            Self::Assistant(spec) => Box::new(spec.load(loader)?),
        })
    }
}
