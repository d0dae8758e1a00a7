//! Geometry from a Hugging Face `config.json`. Defaults are those of transformers.

use riffle_formats::{Folder, Metadata};
use riffle_ops::{AttentionMask, AttentionShape, DeltaShape, ExpertShape, HeadOrder, Pairing};

use super::keys::{Keys, MAX_CONTEXT, MAX_EXPERTS, MAX_LAYERS};
use super::rope::{self, Rope, Scaling};
use super::{Architecture, Config, MixerKind, Source, gemma, hybrid_mixers, mixers_by_interval};
use crate::weights::prism;
use crate::{Error, Result};

const MODEL_TYPES: [(&str, Architecture); 10] = [
    ("llama", Architecture::Llama),
    ("qwen3_5", Architecture::Qwen35),
    ("qwen3_5_text", Architecture::Qwen35),
    ("qwen3_5_moe", Architecture::Qwen35Moe),
    ("qwen3_5_moe_text", Architecture::Qwen35Moe),
    (prism::MODEL_TYPE, Architecture::Qwen35),
    ("gemma4", Architecture::Gemma4),
    ("gemma4_text", Architecture::Gemma4),
    ("gemma4_unified", Architecture::Gemma4),
    ("gemma4_unified_text", Architecture::Gemma4),
];
const MLX_PREFIX: &str = "language_model.model.";

pub fn read(root: &Keys, folder: &Folder) -> Result<Config> {
    if folder.tensors().contains_key("hidden_norm.weight") {
        return Err(Error::DRAFT);
    }
    let (architecture, keys) = (architecture(root)?, text_keys(root));
    refuse_variants(root)?;
    refuse_variants(&keys)?;
    if architecture == Architecture::Gemma4 {
        return gemma::from_folder(&keys, folder, false);
    }

    let hidden = keys.size("hidden_size")?;
    let layers = keys.within("num_hidden_layers", 1..=MAX_LAYERS)?;
    let (ffn_width, experts) = if architecture == Architecture::Qwen35Moe {
        (keys.size("shared_expert_intermediate_size")?, Some(experts(&keys, hidden)?))
    } else {
        (keys.size("intermediate_size")?, None)
    };
    let mixers =
        if architecture.is_qwen() { qwen_mixers(&keys, layers)? } else { vec![MixerKind::Attention; layers] };
    let source = source(folder)?;
    let is_mlx = matches!(source, Source::HuggingFace { prefix: MLX_PREFIX, .. });
    let (mtp, vision) =
        (keys.count("mtp_num_hidden_layers")? > 0, root.group("vision_config").first().is_some());
    let set_aside = [
        (mtp, "mtp."),
        (is_mlx, "language_model.mtp."),
        (vision, "model.visual."),
        (vision, "vision_tower."),
    ];
    Ok(Config {
        architecture,
        source,
        context: keys.within("max_position_embeddings", 1..=MAX_CONTEXT)?,
        vocabulary: keys.size("vocab_size")?,
        hidden,
        epsilon: keys.positive_or("rms_norm_eps", 1e-6)?,
        mixers,
        attention: attention(&keys, architecture, hidden)?,
        rope: rope(&keys, architecture)?,
        ffn_width,
        experts,
        gemma: None,
        may_tie: root.is_set("tie_word_embeddings")? || keys.is_set("tie_word_embeddings")?,
        set_aside: set_aside.into_iter().filter(|entry| entry.0).map(|entry| entry.1.into()).collect(),
    })
}

pub fn text_keys<'a>(root: &Keys<'a>) -> Keys<'a> {
    Some(root.group("text_config")).filter(|text| text.first().is_some()).unwrap_or(root.clone())
}

fn architecture(root: &Keys) -> Result<Architecture> {
    const KEY: &str = "model_type";
    let name = root.get(KEY, Metadata::string)?.ok_or_else(|| root.missing(KEY))?;
    match MODEL_TYPES.into_iter().find(|&(known, _)| known == name) {
        Some((_, architecture)) => Ok(architecture),
        None if gemma::ASSISTANT_TYPES.contains(&name) => Err(Error::ASSISTANT),
        None if name.ends_with("_mtp") => Err(Error::STANDALONE_MTP),
        None => Err(root.unsupported(KEY, name, &MODEL_TYPES.map(|(known, _)| known))),
    }
}

/// Settings that would change the arithmetic.
pub fn refuse_variants(keys: &Keys) -> Result<()> {
    let quantization = keys.group("quantization_config");
    quantization.choice("quant_method", &["modelopt", "compressed-tensors", "fp8"])?;
    quantization.choice("sparsity_config.format", &["dense"])?;
    if let Some(key) = quantization.group("transform_config").first() {
        return Err(Error::key(key, "asks for a transform of the weights, which is not supported"));
    }
    keys.choice("hidden_act", &["silu", "swish"])?;
    keys.choice("output_gate_type", &["silu", "swish"])?;
    [("attention_bias", false), ("mlp_bias", false), ("attn_output_gate", true), ("norm_topk_prob", true)]
        .into_iter()
        .try_for_each(|(key, supported)| keys.only(key, Metadata::boolean, supported))
}

pub fn source(folder: &Folder) -> Result<Source> {
    let has = |prefix: &str| folder.tensors().keys().any(|name| name.starts_with(prefix));
    let prefix =
        ["model.language_model.", MLX_PREFIX].into_iter().find(|prefix| has(prefix)).unwrap_or("model.");
    if has("mtp.") && !has(&format!("{prefix}layers.")) {
        return Err(Error::STANDALONE_MTP);
    }
    let convolution = folder.tensors().iter().find(|(name, _)| name.ends_with("linear_attn.conv1d.weight"));
    let is_converted = convolution.is_some_and(|(_, tensor)| matches!(tensor.shape(), [_, (2..), 1]));
    Ok(Source::HuggingFace { prefix, is_converted })
}

fn attention(keys: &Keys, architecture: Architecture, hidden: usize) -> Result<AttentionShape> {
    const HEADS: &str = "num_attention_heads";
    const KV_HEADS: &str = "num_key_value_heads";
    const SHARE: &str = "partial_rotary_factor";
    let heads = keys.size(HEADS)?;
    let head_dim = if keys.has("head_dim") || architecture.is_qwen() {
        keys.size("head_dim")?
    } else {
        hidden / keys.divisor(HEADS, hidden, "hidden_size")?
    };
    let holder = rope_holder(keys, SHARE);
    let rotary_pairs = if architecture.is_qwen() {
        let share = holder.get(SHARE, Metadata::float)?.unwrap_or(0.25);
        rope::pairs(&holder, SHARE, (head_dim as f64 * share) as usize, head_dim)?
    } else {
        holder.only(SHARE, Metadata::float, 1.0)?;
        rope::pairs(keys, "head_dim", head_dim, head_dim)?
    };
    let kv_heads = if keys.has(KV_HEADS) { keys.divisor(KV_HEADS, heads, HEADS)? } else { heads };
    let gated = architecture.is_qwen();
    Ok(AttentionShape {
        heads,
        kv_heads,
        head_dim,
        rotary_pairs,
        pairing: Pairing::Halves,
        gated,
        mask: AttentionMask::CAUSAL,
    })
}

/// Transformers 5 renamed this group.
fn rope_group<'a>(keys: &Keys<'a>) -> Keys<'a> {
    let old = keys.group("rope_scaling");
    if old.first().is_some() { old } else { keys.group("rope_parameters") }
}

/// Transformers 5 also moved some keys into the group from beside it.
fn rope_holder<'a>(keys: &Keys<'a>, key: &str) -> Keys<'a> {
    let group = rope_group(keys);
    if group.has(key) { group } else { keys.clone() }
}

fn rope(keys: &Keys, architecture: Architecture) -> Result<Rope> {
    let group = rope_group(keys);
    let kind = if group.has("type") && !group.has("rope_type") { "type" } else { "rope_type" };
    let scaling = match group.choice(kind, &["default", "linear", "llama3"])? {
        Some("linear") => Scaling::Linear { factor: group.positive("factor")? },
        Some("llama3") => {
            let (low, high) = (group.positive("low_freq_factor")?, group.positive("high_freq_factor")?);
            if high <= low {
                return Err(group.refuse("high_freq_factor", "should be greater than low_freq_factor"));
            }
            let original_context = group.positive("original_max_position_embeddings")?;
            Scaling::Llama3 { factor: group.positive("factor")?, low, high, original_context }
        }
        _ => Scaling::None,
    };
    let sections = if architecture.is_qwen() {
        group.only("mrope_interleaved", Metadata::boolean, true)?;
        rope::read_sections(&group, "mrope_section")?.unwrap_or([11, 11, 10])
    } else {
        [0; 3]
    };
    let base = rope_holder(keys, "rope_theta").positive_or("rope_theta", rope::DEFAULT_BASE)?;
    Ok(Rope { base, scaling, sections })
}

fn qwen_mixers(keys: &Keys, layers: usize) -> Result<Vec<MixerKind>> {
    let value_heads = keys.size("linear_num_value_heads")?;
    let shape = DeltaShape {
        key_heads: keys.divisor("linear_num_key_heads", value_heads, "linear_num_value_heads")?,
        value_heads,
        key_dim: keys.size("linear_key_head_dim")?,
        value_dim: keys.size("linear_value_head_dim")?,
        conv_taps: keys.size("linear_conv_kernel_dim")?,
        order: HeadOrder::Grouped,
    };
    match layer_types(keys, "linear_attention", layers)? {
        Some(recurrent) => Ok(hybrid_mixers(shape, recurrent)),
        None => mixers_by_interval(keys, shape, layers),
    }
}

/// For each layer, whether it is of this type rather than full attention.
pub fn layer_types(keys: &Keys, other: &str, layers: usize) -> Result<Option<Vec<bool>>> {
    const KEY: &str = "layer_types";
    let Some(types) = keys.get(KEY, Metadata::strings)? else { return Ok(None) };
    if types.len() != layers {
        return Err(keys.refuse(KEY, format!("has {} entries for {layers} layers", types.len())));
    }
    let known = [other, "full_attention"];
    match types.iter().find(|name| !known.contains(name)) {
        Some(unknown) => Err(keys.unsupported(KEY, unknown, &known)),
        None => Ok(Some(types.iter().map(|&name| name == other).collect())),
    }
}

fn experts(keys: &Keys, hidden: usize) -> Result<ExpertShape> {
    let experts = keys.within("num_experts", 1..=MAX_EXPERTS)?;
    let used = keys.within("num_experts_per_tok", 1..=experts)?;
    Ok(ExpertShape { experts, used, hidden, width: keys.size("moe_intermediate_size")? })
}
