//! Multi-token prediction. No layer is recognised yet.

use std::collections::BTreeMap;

use riffle_formats::{Checkpoint, Tensor};
use riffle_ops::{AttentionShape, Backend};

use super::Draft;
use crate::config::Config;
use crate::weights::{Loader, Weight};
use crate::{DraftShape, Result};

#[derive(Debug)]
pub enum Plan {}

impl Plan {
    pub fn sidecar(_checkpoint: &Checkpoint, _target: &Config) -> Result<Option<Self>> {
        Ok(None)
    }

    pub fn inside(_tensors: &BTreeMap<String, Tensor>, _target: &Config) -> Result<Option<Self>> {
        Ok(None)
    }

    pub fn shape(&self) -> DraftShape {
        match *self {}
    }

    pub fn weights(&self) -> Vec<&Weight> {
        match *self {}
    }

    pub fn attentions(&self) -> Vec<AttentionShape> {
        match *self {}
    }

    pub fn state_len(&self) -> usize {
        match *self {}
    }

    pub fn load<B: Backend>(&self, _loader: &mut Loader<B>) -> Result<Box<dyn Draft<B>>> {
        match *self {}
    }
}
