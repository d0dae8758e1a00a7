//! Geometry from a Hugging Face `config.json`. Defaults are those of transformers.

use riffle_formats::{Folder, Metadata};
use riffle_ops::{AttentionShape, DeltaShape, ExpertShape, HeadOrder, Pairing, Reach};

use super::keys::{Keys, MAX_CONTEXT, MAX_LAYERS, flatten};
use super::rope::{self, Rope, Scaling};
use super::{Architecture, Config, MixerKind, Source, hybrid_mixers, mixers_by_interval};
use crate::{Error, Result};

const MODEL_TYPES: [(&str, Architecture); 5] = [
    ("llama", Architecture::Llama),
    ("qwen3_5", Architecture::Qwen35),
    ("qwen3_5_text", Architecture::Qwen35),
    ("qwen3_5_moe", Architecture::Qwen35Moe),
    ("qwen3_5_moe_text", Architecture::Qwen35Moe),
];

pub fn read(folder: &Folder) -> Result<Config> {
    if folder.tensors().contains_key("hidden_norm.weight") {
        return Err(Error::DRAFT);
    }
    let mut metadata = Metadata::default();
    flatten(folder.config(), "", &mut metadata);
    let root = Keys::new(&metadata);
    let architecture = architecture(&root)?;
    let keys = Some(root.group("text_config")).filter(|text| text.first().is_some()).unwrap_or(root.clone());
    refuse_variants(&root)?;
    refuse_variants(&keys)?;

    let hidden = keys.size("hidden_size")?;
    let layers = keys.within("num_hidden_layers", 1..=MAX_LAYERS)?;
    let (ffn_width, experts) = if architecture == Architecture::Qwen35Moe {
        (keys.size("shared_expert_intermediate_size")?, Some(experts(&keys, hidden)?))
    } else {
        (keys.size("intermediate_size")?, None)
    };
    let mixers =
        if architecture.is_qwen() { qwen_mixers(&keys, layers)? } else { vec![MixerKind::Attention; layers] };
    let ties =
        |keys: &Keys| Ok::<_, Error>(keys.get("tie_word_embeddings", Metadata::boolean)? == Some(true));
    let mtp = keys.get("mtp_num_hidden_layers", Metadata::integer)?.is_some_and(|layers| layers > 0);
    let vision = root.group("vision_config").first().is_some();
    let set_aside = [mtp.then_some("mtp."), vision.then_some("model.visual.")];
    Ok(Config {
        architecture,
        source: Source::HuggingFace { prefix: prefix(folder)? },
        context: keys.within("max_position_embeddings", 1..=MAX_CONTEXT)?,
        vocabulary: keys.size("vocab_size")?,
        hidden,
        epsilon: keys.positive_or("rms_norm_eps", 1e-6)?,
        mixers,
        attention: attention(&keys, architecture, hidden)?,
        rope: rope(&keys, architecture)?,
        ffn_width,
        experts,
        may_tie: ties(&root)? || ties(&keys)?,
        set_aside: set_aside.into_iter().flatten().map(String::from).collect(),
    })
}

fn architecture(root: &Keys) -> Result<Architecture> {
    const KEY: &str = "model_type";
    let name = root.get(KEY, Metadata::string)?.ok_or_else(|| root.missing(KEY))?;
    match MODEL_TYPES.into_iter().find(|&(known, _)| known == name) {
        Some((_, architecture)) => Ok(architecture),
        None if name.ends_with("_mtp") => Err(Error::STANDALONE_MTP),
        None => Err(root.unsupported(KEY, name, &MODEL_TYPES.map(|(known, _)| known))),
    }
}

/// Settings that would change the arithmetic.
fn refuse_variants(keys: &Keys) -> Result<()> {
    for group in ["quantization", "quantization_config"] {
        if keys.group(group).first().is_some() {
            let problem = "marks quantized safetensors (MLX, GPTQ, FP8 or the like), which are not supported";
            return Err(keys.refuse(group, format!("{problem}: use a GGUF or the float checkpoint")));
        }
    }
    keys.choice("hidden_act", &["silu", "swish"])?;
    keys.choice("output_gate_type", &["silu", "swish"])?;
    [("attention_bias", false), ("mlp_bias", false), ("attn_output_gate", true), ("norm_topk_prob", true)]
        .into_iter()
        .try_for_each(|(key, supported)| keys.only(key, Metadata::boolean, supported))
}

fn prefix(folder: &Folder) -> Result<&'static str> {
    const MULTIMODAL: &str = "model.language_model.";
    let find = |prefix| folder.tensors().keys().find(|name| name.starts_with(prefix));
    if let Some(name) = find("language_model.") {
        return Err(Error::tensor(name, "is named as in an MLX checkpoint, which is not supported"));
    }
    let prefix = if find(MULTIMODAL).is_some() { MULTIMODAL } else { "model." };
    if find("mtp.").is_some() && find(&format!("{prefix}layers.")).is_none() {
        return Err(Error::STANDALONE_MTP);
    }
    Ok(prefix)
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
        reach: Reach::CAUSAL,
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
    const KEY: &str = "layer_types";
    const TYPES: [&str; 2] = ["linear_attention", "full_attention"];
    let value_heads = keys.size("linear_num_value_heads")?;
    let shape = DeltaShape {
        key_heads: keys.divisor("linear_num_key_heads", value_heads, "linear_num_value_heads")?,
        value_heads,
        key_dim: keys.size("linear_key_head_dim")?,
        value_dim: keys.size("linear_value_head_dim")?,
        conv_taps: keys.size("linear_conv_kernel_dim")?,
        order: HeadOrder::Grouped,
    };
    let Some(types) = keys.get(KEY, Metadata::strings)? else {
        return mixers_by_interval(keys, shape, layers);
    };
    if types.len() != layers {
        return Err(keys.refuse(KEY, format!("has {} entries for {layers} layers", types.len())));
    }
    match types.iter().find(|name| !TYPES.contains(name)) {
        Some(unknown) => Err(keys.unsupported(KEY, unknown, &TYPES)),
        None => Ok(hybrid_mixers(shape, types.iter().map(|&name| name == "linear_attention"))),
    }
}

fn experts(keys: &Keys, hidden: usize) -> Result<ExpertShape> {
    let experts = keys.size("num_experts")?;
    let used = keys.within("num_experts_per_tok", 1..=experts)?;
    Ok(ExpertShape { experts, used, hidden, width: keys.size("moe_intermediate_size")? })
}
