//! Geometry from GGUF metadata.

use riffle_formats::{Gguf, Metadata, Tensor};
use riffle_ops::{AttentionMask, AttentionShape, DeltaShape, ExpertShape, HeadOrder, Pairing};

use super::keys::{Keys, MAX_CONTEXT, MAX_EXPERTS, MAX_LAYERS, MAX_MTP_LAYERS, MAX_SIZE};
use super::rope::{self, Rope, Scaling};
use super::{Architecture, Config, MixerKind, Source, gemma, hybrid_mixers, mixers_by_interval};
use crate::{Error, Result};

/// MTP layers are counted as blocks, after the model's own layers.
const MTP: &str = "nextn_predict_layers";

pub fn read(root: &Keys, file: &Gguf) -> Result<Config> {
    if root.get("general.architecture", Metadata::string)? == Some(gemma::ASSISTANT) {
        return Err(Error::ASSISTANT);
    }
    if any_tensor(file, ".nextn.") && (!any_tensor(file, "blk.0.") || any_tensor(file, "blk.0.nextn.")) {
        return Err(Error::STANDALONE_MTP);
    }
    geometry(root, file, |keys, blocks| {
        if keys.has(MTP) { keys.within(MTP, 0..=MAX_MTP_LAYERS.min(blocks - 1)) } else { Ok(0) }
    })
}

pub fn read_mtp(file: &Gguf) -> Result<Option<Config>> {
    let mtp_layers = |keys: &Keys, blocks: usize| keys.within(MTP, 1..=MAX_MTP_LAYERS.min(blocks));
    any_tensor(file, ".nextn.").then(|| geometry(&Keys::new(file.metadata()), file, mtp_layers)).transpose()
}

fn any_tensor(file: &Gguf, part_of_name: &str) -> bool {
    file.tensors().keys().any(|name| name.contains(part_of_name))
}

fn geometry(root: &Keys, file: &Gguf, mtp_layers: impl Fn(&Keys, usize) -> Result<usize>) -> Result<Config> {
    let architecture = architecture(root)?;
    let keys = root.group(architecture.name());
    if architecture == Architecture::Gemma4 {
        return gemma::from_gguf(&keys, file, false);
    }
    let blocks = keys.within("block_count", 1..=MAX_LAYERS)?;
    let layers = blocks - mtp_layers(&keys, blocks)?;
    let hidden = keys.size("embedding_length")?;
    let context = keys.within("context_length", 1..=MAX_CONTEXT)?;
    if keys
        .get("attention.sliding_window", Metadata::integer)?
        .is_some_and(|n| (1..context as i64).contains(&n))
    {
        return Err(keys.refuse("attention.sliding_window", "asks for a window, which is not supported"));
    }
    let (ffn_width, experts) = if architecture == Architecture::Qwen35Moe {
        (keys.size("expert_shared_feed_forward_length")?, Some(experts(&keys, hidden)?))
    } else {
        keys.only("expert_count", Metadata::integer, 0)?;
        (keys.size("feed_forward_length")?, None)
    };
    let mixers = if architecture.is_qwen() {
        qwen_mixers(&keys, layers, blocks)?
    } else {
        vec![MixerKind::Attention; layers]
    };
    Ok(Config {
        architecture,
        source: Source::Gguf,
        context,
        vocabulary: vocabulary(file)?,
        hidden,
        epsilon: keys.positive("attention.layer_norm_rms_epsilon")?,
        mixers,
        attention: attention(&keys, architecture, hidden)?,
        rope: rope(&keys.group("rope"), architecture)?,
        ffn_width,
        experts,
        gemma: None,
        may_tie: true,
        set_aside: (layers..blocks).map(|block| format!("blk.{block}.")).collect(),
    })
}

fn architecture(root: &Keys) -> Result<Architecture> {
    const KEY: &str = "general.architecture";
    let name = root.get(KEY, Metadata::string)?.ok_or_else(|| root.missing(KEY))?;
    match (name, root.get("general.type", Metadata::string)?) {
        ("clip", _) | (_, Some("mmproj")) => Err(Error::Accessory("a vision projector (mmproj)")),
        ("dflash" | "dspark", _) => Err(Error::DRAFT),
        (_, Some("adapter")) => Err(Error::ADAPTER),
        _ => Architecture::ALL
            .into_iter()
            .find(|architecture| architecture.name() == name)
            .ok_or_else(|| root.unsupported(KEY, name, &Architecture::ALL.map(Architecture::name))),
    }
}

/// No key records it.
pub fn vocabulary(file: &Gguf) -> Result<usize> {
    const TABLE: &str = "token_embd.weight";
    // A table of an unsupported type is a fault of its own, which should not hide the others.
    let tokens =
        || file.metadata().strings("tokenizer.ggml.tokens").ok().flatten().map(|tokens| tokens.len());
    match file.tensors().get(TABLE).map(Tensor::rows).or_else(tokens) {
        Some(rows @ 1..=MAX_SIZE) => Ok(rows),
        None | Some(0) => Err(Error::tensor(TABLE, "is missing")),
        Some(rows) => Err(Error::tensor(TABLE, format!("has {rows} tokens, beyond the limit of {MAX_SIZE}"))),
    }
}

fn attention(keys: &Keys, architecture: Architecture, hidden: usize) -> Result<AttentionShape> {
    const HEADS: &str = "attention.head_count";
    const KV_HEADS: &str = "attention.head_count_kv";
    const HEAD_DIM: &str = "attention.key_length";
    const ROTATED: &str = "rope.dimension_count";
    let heads = keys.size(HEADS)?;
    let head_dim = if keys.has(HEAD_DIM) {
        keys.size(HEAD_DIM)?
    } else {
        hidden / keys.divisor(HEADS, hidden, "embedding_length")?
    };
    keys.only("attention.value_length", Metadata::integer, head_dim as i64)?;
    keys.only("attention.causal", Metadata::boolean, true)?;
    let rotated = if architecture.is_qwen() { keys.size(ROTATED)? } else { keys.size_or(ROTATED, head_dim)? };
    Ok(AttentionShape {
        mask: AttentionMask::CAUSAL,
        heads,
        kv_heads: if keys.has(KV_HEADS) { keys.divisor(KV_HEADS, heads, HEADS)? } else { heads },
        head_dim,
        rotary_pairs: rope::pairs(keys, ROTATED, rotated, head_dim)?,
        // Conversion interleaves the two halves of each of Llama's query and key heads.
        pairing: if architecture.is_qwen() { Pairing::Halves } else { Pairing::Neighbours },
        gated: architecture.is_qwen(),
    })
}

fn rope(keys: &Keys, architecture: Architecture) -> Result<Rope> {
    const SECTIONS: &str = "dimension_sections";
    // A factor with no type is linear, and a factor of 0 is no scaling.
    let factor = if keys.has("scaling.factor") { "scaling.factor" } else { "scale_linear" };
    let scaled = keys.choice("scaling.type", &["none", "linear"])? != Some("none")
        && keys.get(factor, Metadata::float)?.is_some_and(|factor| factor != 0.0);
    keys.only("scaling.attn_factor", Metadata::float, 1.0)?;
    let sections = if architecture.is_qwen() {
        rope::read_sections(keys, SECTIONS)?.ok_or_else(|| keys.missing(SECTIONS))?
    } else {
        [0; 3]
    };
    Ok(Rope {
        base: keys.positive_or("freq_base", rope::DEFAULT_BASE)?,
        scaling: if scaled { Scaling::Linear { factor: keys.positive(factor)? } } else { Scaling::None },
        sections,
    })
}

fn qwen_mixers(keys: &Keys, layers: usize, blocks: usize) -> Result<Vec<MixerKind>> {
    const FLAGS: &str = "attention.recurrent_layers";
    // The keys are borrowed from Mamba: the rank counts value heads, and the groups are key heads.
    let value_width = keys.size("ssm.inner_size")?;
    let value_heads = keys.divisor("ssm.time_step_rank", value_width, "ssm.inner_size")?;
    let shape = DeltaShape {
        key_heads: keys.divisor("ssm.group_count", value_heads, "ssm.time_step_rank")?,
        value_heads,
        key_dim: keys.size("ssm.state_size")?,
        value_dim: value_width / value_heads,
        conv_taps: keys.size("ssm.conv_kernel")?,
        order: HeadOrder::Tiled,
    };
    match keys.get(FLAGS, Metadata::integers)? {
        None => mixers_by_interval(keys, shape, layers),
        Some(flags) if flags.len() == layers || flags.len() == blocks => {
            Ok(hybrid_mixers(shape, flags[..layers].iter().map(|&flag| flag != 0)))
        }
        Some(flags) => Err(keys.refuse(FLAGS, format!("has {} entries for {blocks} blocks", flags.len()))),
    }
}

fn experts(keys: &Keys, hidden: usize) -> Result<ExpertShape> {
    let experts = keys.within("expert_count", 1..=MAX_EXPERTS)?;
    let used = keys.within("expert_used_count", 1..=experts)?;
    Ok(ExpertShape { experts, used, hidden, width: keys.size("expert_feed_forward_length")? })
}
