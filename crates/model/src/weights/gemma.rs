//! The weights of Gemma 4 and of its assistant. Constant factors of the equations are folded in here.

use std::collections::BTreeMap;

use riffle_formats::Tensor;

use super::{Inventory, Part, Weights, experts, mlp, outer};
use crate::Result;
use crate::config::{Config, GemmaLayer, Source};

/// With these an assistant scores only the likeliest clusters of tokens. Its whole head scores them all.
const CLUSTERS: &str = "masked_emb";

pub(super) fn model(inventory: &mut Inventory, config: &Config) -> Weights {
    let (hidden, count, width) = (config.hidden, config.mixers.len(), config.gemma().input_width);
    let mut projections = Vec::new();
    let outer = inventory.group(None, |inventory| {
        if config.source == Source::Gguf && !inventory.has(Part::RopeDivisors) {
            inventory.refuse(Part::RopeDivisors, "is missing");
        }
        outer(inventory, config);
        if width > 0 {
            inventory.take(Part::InputNorm, &[width]);
            input_table(inventory, config);
            let all = inventory.claim_part(Part::InputMatrix, &[count * width, hidden]);
            projections.extend(all.iter().flat_map(|all| all.pieces(width)));
        }
    });
    let layers = (0..count).map(|index| {
        inventory.group(Some(index), |inventory| {
            layer(inventory, config, index);
            if let Some(projection) = projections.get(index) {
                inventory.keep(Part::InputMatrix, vec![projection.scaled(&[root(hidden).recip()])]);
            }
        })
    });
    Weights { outer, layers: layers.collect() }
}

pub fn assistant(
    config: &Config,
    tensors: &BTreeMap<String, Tensor>,
    target_hidden: usize,
) -> Result<Weights> {
    let mut inventory = Inventory::of(config, tensors, |name| !name.starts_with(CLUSTERS));
    let outer = inventory.group(None, |inventory| {
        // It must rotate as its target does.
        inventory.discard(Part::RopeDivisors);
        inventory.take(Part::AssistantIn, &[config.hidden, 2 * target_hidden]);
        inventory.take(Part::AssistantOut, &[target_hidden, config.hidden]);
        inventory.take(Part::OutputNorm, &[config.hidden]);
        let [head, unused] = if inventory.has(Part::Output) {
            [Part::Output, Part::Embedding]
        } else {
            [Part::Embedding, Part::Output]
        };
        inventory.discard(unused);
        let head = inventory.claim_part(head, &[config.vocabulary, config.hidden]);
        head.into_iter().for_each(|head| inventory.keep(Part::Output, vec![head]));
    });
    let layer = |index| inventory.group(Some(index), |inventory| layer(inventory, config, index));
    let layers = (0..config.mixers.len()).map(layer).collect();
    inventory.finish().map(|()| Weights { outer, layers })
}

fn root(size: usize) -> f32 {
    (size as f32).sqrt()
}

/// Kept with a row for each layer of each token.
fn input_table(inventory: &mut Inventory, config: &Config) {
    let (count, width) = (config.mixers.len(), config.gemma().input_width);
    let Some(table) = inventory.claim_part(Part::InputTable, &[config.vocabulary, count * width]) else {
        return;
    };
    match table.cut_rows(count).filter(|rows| u32::try_from(rows.rows()).is_ok()) {
        Some(rows) => inventory.keep(Part::InputTable, vec![rows.scaled(&[root(width)])]),
        None => {
            inventory.refuse(Part::InputTable, "has blocks that cross from one layer's part into the next")
        }
    }
}

fn layer(inventory: &mut Inventory, config: &Config, index: usize) {
    let (hidden, gemma) = (config.hidden, config.gemma());
    let layer = gemma.layers[index];
    for norm in [Part::MixerNorm, Part::MixerOutNorm, Part::FfnNorm, Part::FfnOutNorm] {
        inventory.take(norm, &[hidden]);
    }
    attention(inventory, config, layer, index < gemma.owners().len());
    mlp(inventory, [Part::Gate, Part::Up, Part::Down], hidden, layer.ffn_width);
    if let Some(shape) = config.experts {
        for norm in [Part::RouterNorm, Part::ExpertsNorm, Part::DenseOutNorm, Part::ExpertsOutNorm] {
            inventory.take(norm, &[hidden]);
        }
        inventory.scale(Part::RouterNorm, &[root(hidden).recip()]);
        experts(inventory, shape);
        // A GGUF's have been folded in already, like any matrix's scale.
        if config.source != Source::Gguf
            && let Some(scales) = inventory.claim_part(Part::ExpertScales, &[shape.experts])
        {
            inventory.scale(Part::ExpertDown, &scales.to_f32());
        }
    }
    if gemma.input_width > 0 {
        inventory.take(Part::InputGate, &[gemma.input_width, hidden]);
        inventory.take(Part::InputOut, &[hidden, gemma.input_width]);
        inventory.take(Part::InputOutNorm, &[hidden]);
    }
    inventory.take(Part::LayerScale, &[1]);
}

fn attention(inventory: &mut Inventory, config: &Config, layer: GemmaLayer, is_owner: bool) {
    let (shape, hidden) = (config.gemma_attention(layer.is_sliding), config.hidden);
    inventory.take(Part::LogitsRequest, &[shape.heads * shape.head_dim, hidden]);
    inventory.take(Part::QueryNorm, &[shape.head_dim]);
    // Back ends divide scores by this, and Gemma does not.
    inventory.scale(Part::QueryNorm, &[root(shape.head_dim)]);
    inventory.take(Part::AttentionOut, &[hidden, shape.heads * shape.head_dim]);
    if !is_owner {
        return [Part::Key, Part::KeyNorm, Part::Value].into_iter().for_each(|part| inventory.discard(part));
    }
    inventory.take(Part::Key, &[shape.kv_width(), hidden]);
    inventory.take(Part::KeyNorm, &[shape.head_dim]);
    if layer.has_values {
        inventory.take(Part::Value, &[shape.kv_width(), hidden]);
    }
}
