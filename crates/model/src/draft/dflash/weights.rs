//! Finds a draft's tensors, and checks their shapes against its keys and its target.

use std::collections::BTreeMap;

use riffle_formats::{Checkpoint, Tensor};

use super::config::{DflashConfig, Variant};
use super::part::Part;
use crate::config::Config;
use crate::weights::Weight;
use crate::{Error, Result};

/// The engine decides how much to verify from its own measurements, and `verifier_*` serve training.
const SET_ASIDE: [&str; 4] = ["confidence_head.", "conf_proj.", "verifier_", "rotary_emb."];

/// The weights of one layer, or those outside the layers.
pub type Group = BTreeMap<Part, Weight>;

type Shapes = Vec<(Part, Vec<usize>)>;

#[derive(Debug)]
pub struct Weights {
    pub outer: Group,
    pub layers: Vec<Group>,
}

struct Unclaimed<'a> {
    tensors: BTreeMap<&'a str, &'a Tensor>,
    is_gguf: bool,
}

impl Weights {
    /// `trimmed` is the number of rows in a head that scores only some tokens.
    pub fn find(
        checkpoint: &Checkpoint,
        config: &DflashConfig,
        target: &Config,
        trimmed: Option<usize>,
    ) -> Result<Self> {
        let tensors = checkpoint.tensors().iter().map(|(name, tensor)| (name.as_str(), tensor));
        let mut unclaimed = Unclaimed {
            tensors: tensors
                .filter(|(name, _)| !SET_ASIDE.iter().any(|start| name.starts_with(start)))
                .collect(),
            is_gguf: matches!(checkpoint, Checkpoint::Gguf(_)),
        };
        let scored = trimmed.unwrap_or(target.vocabulary);
        let mut shapes = outer_shapes(config, target, scored);
        if unclaimed.has(Part::Embedding) {
            shapes.push((Part::Embedding, vec![target.vocabulary, target.hidden]));
        }
        if unclaimed.has(Part::Output) || trimmed.is_some() {
            shapes.push((Part::Output, vec![scored, target.hidden]));
        }
        let outer = unclaimed.take(None, &shapes)?;
        let shapes = layer_shapes(config, target.hidden);
        let layers = (0..config.attentions.len())
            .map(|layer| unclaimed.take(Some(layer), &shapes))
            .collect::<Result<_>>()?;
        match unclaimed.tensors.keys().next() {
            Some(&name) => {
                Err(Error::tensor(name, format!("has no place in a {} draft", config.shape().kind)))
            }
            None => Ok(Self { outer, layers }),
        }
    }
}

impl Unclaimed<'_> {
    fn has(&self, part: Part) -> bool {
        self.tensors.contains_key(part.name(self.is_gguf, None).as_str())
    }

    fn take(&mut self, layer: Option<usize>, shapes: &Shapes) -> Result<Group> {
        let take = |(part, shape): &(Part, Vec<usize>)| {
            let name = part.name(self.is_gguf, layer);
            // Codebooks are published without the suffix, and saved by `dflash` with it.
            let spellings = [name.clone(), format!("{name}.weight")];
            let tensor = spellings.iter().find_map(|name| self.tensors.remove(name.as_str()));
            let tensor = tensor.ok_or_else(|| Error::tensor(&name, "is missing"))?;
            let tensor = &tensor.with_columns(shape[shape.len() - 1]);
            if tensor.shape() != shape {
                let problem =
                    format!("has shape {:?}, but the keys and the model call for {shape:?}", tensor.shape());
                return Err(Error::tensor(name, problem));
            }
            Ok((*part, Weight::single(part.kind(), tensor)))
        };
        shapes.iter().map(take).collect()
    }
}

fn outer_shapes(config: &DflashConfig, target: &Config, scored: usize) -> Shapes {
    let (hidden, vocabulary) = (target.hidden, target.vocabulary);
    let mut shapes = vec![
        (Part::Fuse, vec![hidden, config.taps.len() * hidden]),
        (Part::ContextNorm, vec![hidden]),
        (Part::OutputNorm, vec![hidden]),
    ];
    match config.variant {
        Variant::Dflash => {}
        Variant::Dflash2 { rank, .. } => shapes.extend([
            (Part::SelectorHidden, vec![rank, hidden]),
            (Part::Predecessors, vec![vocabulary, rank]),
            (Part::Successors, vec![vocabulary, rank]),
        ]),
        Variant::Dspark { rank } => {
            shapes.extend([(Part::MarkovIn, vec![vocabulary, rank]), (Part::MarkovOut, vec![scored, rank])]);
        }
    }
    shapes
}

fn layer_shapes(config: &DflashConfig, hidden: usize) -> Shapes {
    let attention = config.attentions[0];
    let heads = attention.heads * attention.head_dim;
    let mut shapes = vec![
        (Part::LogitsRequest, vec![heads, hidden]),
        (Part::Key, vec![attention.kv_width(), hidden]),
        (Part::Value, vec![attention.kv_width(), hidden]),
        (Part::QueryNorm, vec![attention.head_dim]),
        (Part::KeyNorm, vec![attention.head_dim]),
        (Part::AttentionOut, vec![hidden, heads]),
        (Part::Gate, vec![config.ffn_width, hidden]),
        (Part::Up, vec![config.ffn_width, hidden]),
        (Part::Down, vec![hidden, config.ffn_width]),
    ];
    for [norm, base, tuner] in [Part::AROUND_ATTENTION, Part::AROUND_FFN] {
        shapes.push((norm, vec![hidden]));
        if let Some(conv) = config.conv() {
            shapes.extend([
                (base, vec![2, conv.taps, hidden]),
                (tuner, vec![2 * conv.adjustments(hidden), hidden]),
            ]);
        }
    }
    shapes
}
