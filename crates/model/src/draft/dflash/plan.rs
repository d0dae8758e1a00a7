//! A DFlash draft whose headers have been checked.

use riffle_formats::Checkpoint;

use super::config::DflashConfig;
use super::part::Part;
use super::weights::Weights;
use crate::Result;
use crate::config::Config;
use crate::draft::trimmed::Trimmed;
use crate::weights::{Weight, prism};

#[derive(Debug)]
pub struct Plan {
    pub config: DflashConfig,
    pub(super) weights: Weights,
    pub(super) trimmed: Option<Trimmed>,
}

impl Plan {
    /// `None` if the checkpoint is something else.
    pub fn read(checkpoint: &Checkpoint, target: &Config) -> Result<Option<Self>> {
        let Some(config) = DflashConfig::read(checkpoint, target)? else { return Ok(None) };
        prism::refuse(checkpoint)?;
        let trimmed = Trimmed::read(checkpoint, target.vocabulary)?;
        let weights = Weights::find(checkpoint, &config, target, trimmed.as_ref().map(Trimmed::rows))?;
        Ok(Some(Self { config, weights, trimmed }))
    }

    pub fn weights(&self) -> Vec<&Weight> {
        self.weights.layers.iter().chain([&self.weights.outer]).flat_map(|group| group.values()).collect()
    }

    /// The selector reads its codebooks from the file, so no back end counts them.
    pub fn host_bytes(&self) -> usize {
        let codebooks = [Part::Predecessors, Part::Successors];
        codebooks.iter().filter_map(|part| self.weights.outer.get(part)).map(|table| table.bytes(false)).sum()
    }
}
