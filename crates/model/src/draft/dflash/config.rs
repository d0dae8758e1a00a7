//! A DFlash draft's geometry, in one form whichever kind of file it came from.

use riffle_formats::Metadata;
use riffle_ops::{AttentionMask, AttentionShape, Pairing};

use crate::config::{Config, Keys, RopeSpec, rotary_pairs};
use crate::{DraftShape, Result};

const DEFAULT_BLOCK: usize = 16;
const MAX_BLOCK: usize = 256;

#[derive(Debug)]
pub struct DflashConfig {
    pub variant: Variant,
    pub ffn_width: usize,
    pub epsilon: f32,
    /// One for each layer. They differ only in their mask.
    pub attentions: Vec<AttentionShape>,
    pub rope: RopeSpec,
    /// The target's layers whose outputs it reads, counted from 0, in the order of their columns.
    pub taps: Vec<usize>,
    pub mask_token: u32,
    pub block: Block,
}

#[derive(Clone, Copy, Debug)]
pub enum Variant {
    Dflash,
    Dflash2 { conv: ConvShape, rank: usize, top_k: usize },
    Dspark { rank: usize },
}

#[derive(Clone, Copy, Debug)]
pub struct ConvShape {
    pub taps: usize,
    /// Channels that share an adjustment.
    pub group: usize,
}

/// The anchor, and the masks that follow it.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub rows: usize,
    /// The row that predicts the token after the anchor: the anchor's own, or the first mask's.
    pub first_output: usize,
}

impl DflashConfig {
    pub fn is_dspark(&self) -> bool {
        matches!(self.variant, Variant::Dspark { .. })
    }

    pub fn shape(&self) -> DraftShape {
        let kind = match self.variant {
            Variant::Dflash => "dflash",
            Variant::Dflash2 { .. } => "dflash2",
            Variant::Dspark { .. } => "dspark",
        };
        let Block { rows, first_output } = self.block;
        DraftShape { kind, depth: rows - first_output, rows, is_sequential: false }
    }

    pub fn conv(&self) -> Option<ConvShape> {
        match self.variant {
            Variant::Dflash2 { conv, .. } => Some(conv),
            Variant::Dflash | Variant::Dspark { .. } => None,
        }
    }
}

impl Variant {
    /// The tensors tell the variants apart. Every kind of file has the same names for these keys.
    pub fn read(
        keys: &Keys,
        has_selector: bool,
        markov_rank: Option<usize>,
        target: &Config,
    ) -> Result<Self> {
        if !has_selector {
            return Ok(markov_rank.map_or(Self::Dflash, |rank| Self::Dspark { rank }));
        }
        let conv = ConvShape {
            taps: keys.within("conv_kernel_size", 1..=MAX_BLOCK)?,
            group: keys.divisor("conv_group_size", target.hidden, "the hidden size")?,
        };
        let top_k = keys.within("selector_top_k", 1..=target.vocabulary)?;
        Ok(Self::Dflash2 { conv, rank: keys.size("selector_rank")?, top_k })
    }
}

impl ConvShape {
    /// A row's adjustments to one convolution.
    pub fn adjustments(self, hidden: usize) -> usize {
        self.taps * (hidden / self.group)
    }
}

impl Block {
    pub fn read(keys: &Keys, variant: Variant) -> Result<Self> {
        const ROWS: &str = "block_size";
        let from_anchor = keys.get("sample_from_anchor", Metadata::boolean)?;
        let first_output = usize::from(!from_anchor.unwrap_or(matches!(variant, Variant::Dspark { .. })));
        let rows =
            if keys.has(ROWS) { keys.within(ROWS, first_output + 1..=MAX_BLOCK)? } else { DEFAULT_BLOCK };
        Ok(Self { rows, first_output })
    }
}

/// The keys are those of the heads, the key and value heads, and a head's size.
pub fn attentions(keys: &Keys, names: [&str; 3], masks: Vec<AttentionMask>) -> Result<Vec<AttentionShape>> {
    let (heads, head_dim) = (keys.size(names[0])?, keys.size(names[2])?);
    let shape = AttentionShape {
        heads,
        kv_heads: keys.divisor(names[1], heads, names[0])?,
        head_dim,
        rotary_pairs: rotary_pairs(keys, names[2], head_dim, head_dim)?,
        pairing: Pairing::Halves,
        gated: false,
        mask: AttentionMask::CAUSAL,
    };
    Ok(masks.into_iter().map(|mask| AttentionShape { mask, ..shape }).collect())
}

/// Unless the file says which all layers are, those that slide are causal and the rest are not.
pub fn mask(slides: bool, window: Option<usize>, causal: Option<bool>) -> AttentionMask {
    let window = window.filter(|_| slides).unwrap_or(usize::MAX);
    AttentionMask { causal: causal.unwrap_or(slides), window, anchored: false }
}

/// `first` is the id that the file gives to the output of the target's first layer.
pub fn taps(keys: &Keys, key: &str, first: i64, target: &Config) -> Result<Vec<usize>> {
    let ids = keys.get(key, Metadata::integers)?.filter(|ids| !ids.is_empty());
    let last = first + target.layers as i64 - 1;
    let layer = |id: i64| match (first..=last).contains(&id) {
        true => Ok((id - first) as usize),
        false => Err(keys.refuse(key, format!("has {id}, but the model's layers are {first} to {last}"))),
    };
    ids.ok_or_else(|| keys.missing(key))?.into_iter().map(layer).collect()
}

pub fn mask_token(keys: &Keys, target: &Config) -> Result<u32> {
    Ok(keys.within("mask_token_id", 0..=target.vocabulary - 1)? as u32)
}

/// Refuses a size that is present and is not the target's.
pub fn agree(keys: &Keys, key: &str, targets: usize) -> Result<()> {
    match keys.get(key, Metadata::integer)? {
        Some(size) if size != targets as i64 => Err(keys
            .refuse(key, format!("is {size}, but the model has {targets}: this is another model's draft"))),
        _ => Ok(()),
    }
}

/// Drafts for other families scale their embeddings or their logits.
pub fn refuse_scaling(keys: &Keys, scales: [&str; 2]) -> Result<()> {
    keys.only("final_logit_softcapping", Metadata::float, 0.0)?;
    scales.into_iter().try_for_each(|key| keys.only(key, Metadata::float, 1.0))
}
