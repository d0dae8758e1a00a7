//! Which of a checkpoint's tensors plays which part.

mod adjust;
pub mod gemma;
mod inventory;
mod loader;
pub mod mtp;
mod part;
pub mod prism;
mod weight;

use std::collections::BTreeMap;

use riffle_formats::Tensor;
use riffle_ops::{DeltaShape, ExpertShape};

pub use adjust::adjusted;
use inventory::Inventory;
pub use inventory::claim;
pub use loader::{Loader, Tally};
pub(crate) use part::parts;
pub use part::{Kind, Part};
pub use weight::Weight;

use crate::Error;
use crate::config::{Config, MixerKind, Source};

/// The weights of one layer, or those outside the layers.
pub type Group = BTreeMap<Part, Weight>;

/// Every weight that the geometry calls for, with its shape checked and its bytes still in the file.
#[derive(Debug)]
pub struct Weights {
    pub outer: Group,
    pub layers: Vec<Group>,
}

impl Weights {
    pub fn find(config: &Config, tensors: &BTreeMap<String, Tensor>) -> Result<Self, Vec<Error>> {
        let mut inventory = Inventory::new(config, tensors);
        let weights = if config.gemma.is_some() {
            gemma::model(&mut inventory, config)
        } else {
            let outer = inventory.group(None, |inventory| outer(inventory, config));
            let layer =
                |(index, &mixer)| inventory.group(Some(index), |inventory| layer(inventory, config, mixer));
            Self { outer, layers: config.mixers.iter().enumerate().map(layer).collect() }
        };
        let faults = inventory.faults();
        if faults.is_empty() { Ok(weights) } else { Err(faults) }
    }

    /// Whether the embedding is also the output matrix.
    pub fn tied(&self) -> bool {
        !self.outer.contains_key(&Part::Output)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Part, &Weight)> {
        self.layers.iter().chain([&self.outer]).flatten().map(|(&part, weight)| (part, weight))
    }
}

fn outer(inventory: &mut Inventory, config: &Config) {
    inventory.take(Part::Embedding, &[config.vocabulary, config.hidden]);
    inventory.take(Part::OutputNorm, &[config.hidden]);
    if inventory.has(Part::Output) || !config.may_tie {
        inventory.take(Part::Output, &[config.vocabulary, config.hidden]);
    }
    if config.source == Source::Gguf && inventory.has(Part::RopeDivisors) {
        inventory.take(Part::RopeDivisors, &[config.attention.rotary_pairs]);
    }
}

fn layer(inventory: &mut Inventory, config: &Config, mixer: MixerKind) {
    inventory.take(Part::MixerNorm, &[config.hidden]);
    match mixer {
        MixerKind::Attention => attention(inventory, config),
        MixerKind::Delta(shape) => delta(inventory, config, shape),
    }
    inventory.take(Part::FfnNorm, &[config.hidden]);
    mlp(inventory, Part::mlp(config), config.hidden, config.ffn_width);
    if let Some(shape) = config.experts {
        inventory.take(Part::SharedRouter, &[1, config.hidden]);
        experts(inventory, shape);
    }
}

fn mlp(inventory: &mut Inventory, [gate, up, down]: [Part; 3], hidden: usize, width: usize) {
    inventory.take(gate, &[width, hidden]);
    inventory.take(up, &[width, hidden]);
    inventory.take(down, &[hidden, width]);
}

fn attention(inventory: &mut Inventory, config: &Config) {
    let (shape, hidden) = (config.attention, config.hidden);
    inventory.take(Part::LogitsRequest, &[shape.heads * shape.query_stride(), hidden]);
    inventory.take(Part::Key, &[shape.kv_width(), hidden]);
    inventory.take(Part::Value, &[shape.kv_width(), hidden]);
    if config.architecture.is_qwen() {
        inventory.take(Part::QueryNorm, &[shape.head_dim]);
        inventory.take(Part::KeyNorm, &[shape.head_dim]);
    }
    inventory.take(Part::AttentionOut, &[hidden, shape.heads * shape.head_dim]);
}

fn delta(inventory: &mut Inventory, config: &Config, shape: DeltaShape) {
    let hidden = config.hidden;
    inventory.take(Part::DeltaQkv, &[shape.channels(), hidden]);
    inventory.take(Part::DeltaGate, &[shape.value_width(), hidden]);
    inventory.take(Part::Alpha, &[shape.value_heads, hidden]);
    inventory.take(Part::Beta, &[shape.value_heads, hidden]);
    match config.source {
        Source::Gguf => inventory.take(Part::Conv, &[shape.channels(), shape.conv_taps]),
        Source::HuggingFace { is_converted: true, .. } => {
            inventory.take(Part::Conv, &[shape.channels(), shape.conv_taps, 1])
        }
        Source::HuggingFace { .. } => inventory.take(Part::Conv, &[shape.channels(), 1, shape.conv_taps]),
    }
    inventory.take(Part::DecayRate, &[shape.value_heads]);
    inventory.take(Part::AlphaBias, &[shape.value_heads]);
    inventory.take(Part::DeltaNorm, &[shape.value_dim]);
    inventory.take(Part::DeltaOut, &[hidden, shape.value_width()]);
}

fn experts(inventory: &mut Inventory, shape: ExpertShape) {
    let ExpertShape { experts, hidden, width, .. } = shape;
    inventory.take(Part::Router, &[experts, hidden]);
    if inventory.has(Part::ExpertGateUp) {
        inventory.take_fused_experts([experts, width, hidden]);
    } else {
        inventory.take_experts(Part::ExpertGate, [experts, width, hidden]);
        inventory.take_experts(Part::ExpertUp, [experts, width, hidden]);
    }
    inventory.take_experts(Part::ExpertDown, [experts, hidden, width]);
}
