//! A model that is too large for the GPU: its first layers, or only their experts, run on the host.
//!
//! Weights and state are placed as they are allocated. An operation runs where its weights are, and its
//! inputs follow. The head and the drafts are always on the GPU.

mod backend;
mod sides;

use std::fmt;

use riffle_ops::{Backend, Error};

/// How many of a model's first layers are on the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offload {
    pub layers: usize,
    /// How many of the first layers have their routed experts on the host.
    pub expert_layers: usize,
}

pub struct Split<D, H> {
    device: D,
    host: H,
    offload: Offload,
    /// The layer that is being loaded.
    layer: Option<usize>,
    /// Rows on their way from one side to the other, and the most values that there can be.
    crossing: Vec<f32>,
    most_crossing: usize,
    /// What went wrong while recording, for the submission to report.
    failure: Option<Error>,
}

impl<D: Backend, H: Backend> Split<D, H> {
    pub fn new(device: D, host: H, offload: Offload) -> Self {
        Self { device, host, offload, layer: None, crossing: Vec::new(), most_crossing: 0, failure: None }
    }

    fn take_failure(&mut self) -> Result<(), Error> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn loads_on_device(&self, is_experts: bool) -> bool {
        let Offload { layers, expert_layers } = self.offload;
        self.layer.is_none_or(|layer| layer >= layers && !(is_experts && layer < expert_layers))
    }
}

impl fmt::Display for Offload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |layers| format!("{layers} layer{}", if layers == 1 { "" } else { "s" });
        match (self.layers, self.expert_layers.saturating_sub(self.layers)) {
            (layers, 0) => write!(f, "{}", count(layers)),
            (0, more) => write!(f, "the experts of {}", count(more)),
            (layers, more) => write!(f, "{} and the experts of {more} more", count(layers)),
        }
    }
}
