//! The weights of an MTP layer, which is numbered as if it followed the model's last.

use std::collections::BTreeMap;

use riffle_formats::Tensor;

use super::{Group, Inventory, Part, layer};
use crate::Result;
use crate::config::{Config, MixerKind, Source};

/// `None` if the model has no such layer. Some files declare one and leave its tensors out.
pub fn inside(config: &Config, tensors: &BTreeMap<String, Tensor>) -> Result<Option<Group>> {
    // MLX drops the layer, and those who put it back disagree about its norms.
    let is_converted = matches!(config.source, Source::HuggingFace { is_converted: true, .. });
    if !config.architecture.is_qwen() || is_converted || !tensors.keys().any(|name| is_in_layer(config, name))
    {
        return Ok(None);
    }
    find(config, tensors, config.vocabulary).map(Some)
}

/// Of the file's copies of the target's weights, only the final norm is taken, and a head that was trimmed.
pub fn sidecar(
    config: &Config,
    tensors: &BTreeMap<String, Tensor>,
    trimmed_rows: Option<usize>,
) -> Result<Group> {
    let head_rows = trimmed_rows.unwrap_or(config.vocabulary);
    let mut group = find(config, tensors, head_rows)?;
    let mut inventory = Inventory::of(config, tensors, |_| true);
    let mut outer = inventory.group(None, |inventory| {
        if !group.contains_key(&Part::MtpOutputNorm) {
            inventory.take(Part::OutputNorm, &[config.hidden]);
        }
        if !group.contains_key(&Part::MtpOutput) && (trimmed_rows.is_some() || inventory.has(Part::Output)) {
            inventory.take(Part::Output, &[head_rows, config.hidden]);
        }
    });
    inventory.ignoring_leftovers().finish()?;
    if trimmed_rows.is_none() {
        outer.remove(&Part::Output);
    }
    group.append(&mut outer);
    Ok(group)
}

fn find(config: &Config, tensors: &BTreeMap<String, Tensor>, head_rows: usize) -> Result<Group> {
    let hidden = config.hidden;
    let mut inventory = Inventory::of(config, tensors, |name| is_in_layer(config, name));
    let group = inventory.group(Some(config.mixers.len()), |inventory| {
        inventory.take(Part::MtpProjection, &[hidden, 2 * hidden]);
        inventory.take(Part::MtpTokenNorm, &[hidden]);
        inventory.take(Part::MtpStateNorm, &[hidden]);
        layer(inventory, config, MixerKind::Attention);
        if inventory.has(Part::MtpOutputNorm) || config.source != Source::Gguf {
            inventory.take(Part::MtpOutputNorm, &[hidden]);
        }
        for (part, rows) in [(Part::MtpEmbedding, config.vocabulary), (Part::MtpOutput, head_rows)] {
            if inventory.has(part) {
                inventory.take(part, &[rows, hidden]);
            }
        }
    });
    inventory.finish().map(|()| group)
}

/// Of several MTP layers, the first is run at every depth.
fn is_in_layer(config: &Config, name: &str) -> bool {
    match config.source {
        Source::Gguf => name.starts_with(&format!("blk.{}.", config.mixers.len())),
        Source::HuggingFace { .. } => {
            name.starts_with("mtp.layers.0.") || name.starts_with("mtp.") && !name.starts_with("mtp.layers.")
        }
    }
}
