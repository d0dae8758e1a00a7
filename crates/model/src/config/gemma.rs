//! The geometry of Gemma 4 and of its assistant, from either kind of file.

use riffle_formats::{Checkpoint, Folder, Gguf, Metadata};
use riffle_ops::{AttentionMask, AttentionShape, ExpertShape, Pairing};

use super::keys::{Keys, MAX_CONTEXT, MAX_EXPERTS, MAX_LAYERS};
use super::rope::{self, Rope, Scaling};
use super::{Architecture, Config, MixerKind, Source, gguf, hugging_face};
use crate::{Error, Result};

pub const ASSISTANT: &str = "gemma4-assistant";
pub const ASSISTANT_TYPES: [&str; 2] = ["gemma4_assistant", "gemma4_unified_assistant"];
/// What a checkpoint has for images and sound, with or without `model.` before it.
const SENSES: [&str; 6] = [
    "vision_tower.",
    "vision_embedder.",
    "embed_vision.",
    "audio_tower.",
    "embed_audio.",
    "multi_modal_projector.",
];
const SLIDING_BASE: f32 = 1e4;
const GLOBAL_BASE: f32 = 1e6;

/// What Gemma has beyond the other architectures.
#[derive(Clone, Debug)]
pub struct Gemma {
    pub layers: Vec<GemmaLayer>,
    /// How many of the last layers have no keys and values of their own.
    pub borrowers: usize,
    pub sliding: AttentionShape,
    pub sliding_rope: Rope,
    /// A global head's later pairs do not turn. A GGUF says so in its divisors instead.
    pub turning_pairs: usize,
    /// Of the input that each layer gets from the token. 0 if there is none.
    pub input_width: usize,
    pub soft_cap: Option<f32>,
}

#[derive(Clone, Copy, Debug)]
pub struct GemmaLayer {
    pub is_sliding: bool,
    /// If not, its values are its keys' projection.
    pub has_values: bool,
    pub ffn_width: usize,
}

impl Gemma {
    /// The layers that have keys and values.
    pub fn owners(&self) -> &[GemmaLayer] {
        &self.layers[..self.layers.len() - self.borrowers]
    }

    /// The last owner of a kind, whose keys and values the borrowers of that kind read.
    pub fn lender(&self, is_sliding: bool) -> Option<usize> {
        self.owners().iter().rposition(|layer| layer.is_sliding == is_sliding)
    }

    fn check_lenders(self, keys: &Keys, key: &str) -> Result<Self> {
        match self.layers.iter().all(|layer| self.lender(layer.is_sliding).is_some()) {
            true => Ok(self),
            false => Err(keys.refuse(key, "leaves a kind of layer without keys and values")),
        }
    }
}

impl Config {
    /// # Panics
    /// If the architecture is another.
    pub fn gemma(&self) -> &Gemma {
        self.gemma.as_ref().expect("the architecture is Gemma")
    }

    pub fn gemma_attention(&self, is_sliding: bool) -> AttentionShape {
        if is_sliding { self.gemma().sliding } else { self.attention }
    }
}

pub fn read_assistant(root: &Keys, checkpoint: &Checkpoint) -> Result<Option<Config>> {
    let is_one_of = |key, names: &[&str]| {
        Ok::<_, Error>(root.get(key, Metadata::string)?.is_some_and(|name| names.contains(&name)))
    };
    match checkpoint {
        Checkpoint::Gguf(file) if is_one_of("general.architecture", &[ASSISTANT])? => {
            from_gguf(&root.group(ASSISTANT), file, true).map(Some)
        }
        Checkpoint::Folder(folder) if is_one_of("model_type", &ASSISTANT_TYPES)? => {
            hugging_face::refuse_variants(root)?;
            from_folder(&hugging_face::text_keys(root), folder, true).map(Some)
        }
        _ => Ok(None),
    }
}

/// Each size comes with the key that gave it. `window` is that of a sliding layer.
fn attention(
    keys: &Keys,
    heads: usize,
    (kv_key, kv_heads): (&str, usize),
    (dim_key, head_dim): (&str, usize),
    window: Option<usize>,
) -> Result<AttentionShape> {
    if !heads.is_multiple_of(kv_heads) {
        return Err(keys.refuse(kv_key, format!("is {kv_heads}, which does not divide the {heads} heads")));
    }
    let (rotary_pairs, mask) = (
        rope::pairs(keys, dim_key, head_dim, head_dim)?,
        AttentionMask { window: window.unwrap_or(usize::MAX), ..AttentionMask::CAUSAL },
    );
    Ok(AttentionShape {
        heads,
        kv_heads,
        head_dim,
        rotary_pairs,
        pairing: Pairing::Halves,
        gated: false,
        mask,
    })
}

fn plain_rope(base: f32) -> Rope {
    Rope { base, scaling: Scaling::None, sections: [0; 3] }
}

fn soft_cap(keys: &Keys) -> Result<Option<f32>> {
    const KEY: &str = "final_logit_softcapping";
    keys.get(KEY, Metadata::float)?.filter(|&cap| cap != 0.0).map(|_| keys.positive(KEY)).transpose()
}

fn experts(keys: &Keys, [count, used, width]: [&str; 3], hidden: usize) -> Result<ExpertShape> {
    let experts = keys.within(count, 1..=MAX_EXPERTS)?;
    Ok(ExpertShape { experts, used: keys.within(used, 1..=experts)?, hidden, width: keys.size(width)? })
}

pub fn from_gguf(keys: &Keys, file: &Gguf, is_assistant: bool) -> Result<Config> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    const SHARED: &str = "attention.shared_kv_layers";
    const KV_HEADS: &str = "attention.head_count_kv";
    let (count, hidden) = (keys.within("block_count", 1..=MAX_LAYERS)?, keys.size("embedding_length")?);
    let pattern = keys.get(PATTERN, Metadata::integers)?.ok_or_else(|| keys.missing(PATTERN))?;
    if pattern.len() != count {
        return Err(keys.refuse(PATTERN, format!("has {} entries for {count} layers", pattern.len())));
    }
    let layer = |(index, (&flag, ffn_width)): (usize, (&i64, usize))| {
        let has_values = flag != 0 || file.tensors().contains_key(&format!("blk.{index}.attn_v.weight"));
        GemmaLayer { is_sliding: flag != 0, has_values, ffn_width }
    };
    let layers = Vec::from_iter(
        pattern.iter().zip(keys.per_layer("feed_forward_length", count)?).enumerate().map(layer),
    );
    let kv_heads = keys.per_layer(KV_HEADS, count)?;
    let shape = |suffix: &str, window: Option<usize>| {
        let dim_key = format!("attention.key_length{suffix}");
        let dim = keys.size(&dim_key)?;
        for key in ["attention.value_length", "rope.dimension_count"] {
            keys.only(&format!("{key}{suffix}"), Metadata::integer, dim as i64)?;
        }
        // The tensors' shapes hold the other layers of its kind to the first.
        let first = layers.iter().position(|layer| layer.is_sliding == window.is_some()).unwrap_or(0);
        attention(
            keys,
            keys.size("attention.head_count")?,
            (KV_HEADS, kv_heads[first]),
            (&dim_key, dim),
            window,
        )
    };
    let (global, sliding) = (shape("", None)?, shape("_swa", Some(keys.size("attention.sliding_window")?))?);
    keys.choice("rope.scaling.type", &["none"])?;
    let gemma = Gemma {
        borrowers: if is_assistant { count } else { keys.count(SHARED)?.min(count) },
        layers,
        sliding,
        sliding_rope: plain_rope(keys.positive_or("rope.freq_base_swa", SLIDING_BASE)?),
        turning_pairs: global.rotary_pairs,
        input_width: keys.count("embedding_length_per_layer_input")?,
        soft_cap: soft_cap(keys)?,
    };
    let expert_keys = ["expert_count", "expert_used_count", "expert_feed_forward_length"];
    Ok(Config {
        architecture: Architecture::Gemma4,
        source: Source::Gguf,
        context: keys.within("context_length", 1..=MAX_CONTEXT)?,
        vocabulary: gguf::vocabulary(file)?,
        hidden,
        epsilon: keys.positive("attention.layer_norm_rms_epsilon")?,
        mixers: vec![MixerKind::Attention; count],
        attention: global,
        rope: plain_rope(keys.positive_or("rope.freq_base", GLOBAL_BASE)?),
        ffn_width: gemma.layers[0].ffn_width,
        experts: (keys.count(expert_keys[0])? > 0).then(|| experts(keys, expert_keys, hidden)).transpose()?,
        gemma: Some(if is_assistant { gemma } else { gemma.check_lenders(keys, SHARED)? }),
        may_tie: true,
        set_aside: Vec::new(),
    })
}

/// Defaults are those of transformers.
pub fn from_folder(keys: &Keys, folder: &Folder, is_assistant: bool) -> Result<Config> {
    const SHARED: &str = "num_kv_shared_layers";
    keys.choice("hidden_activation", &["gelu_pytorch_tanh"])?;
    keys.choice("use_bidirectional_attention", &["vision"])?;
    let (count, hidden) = (keys.within("num_hidden_layers", 1..=MAX_LAYERS)?, keys.size("hidden_size")?);
    let pattern = hugging_face::layer_types(keys, "sliding_attention", count)?
        .ok_or_else(|| keys.missing("layer_types"))?;
    let borrowers = if is_assistant { count } else { keys.count(SHARED)?.min(count) };
    let (ffn_width, widens) = (keys.size("intermediate_size")?, keys.is_set("use_double_wide_mlp")?);
    let keys_are_values = keys.is_set("attention_k_eq_v")?;
    let layer = |(index, is_sliding): (usize, bool)| GemmaLayer {
        is_sliding,
        has_values: is_sliding || !keys_are_values,
        ffn_width: ffn_width << usize::from(widens && index + borrowers >= count),
    };
    let (global, sliding) = folder_attentions(keys, keys_are_values)?;
    let [global_rope, sliding_rope] =
        ["full_attention", "sliding_attention"].map(|kind| keys.group("rope_parameters").group(kind));
    global_rope.choice("rope_type", &["proportional"])?;
    global_rope.only("factor", Metadata::float, 1.0)?;
    sliding_rope.choice("rope_type", &["default"])?;
    sliding_rope.only("partial_rotary_factor", Metadata::float, 1.0)?;
    let gemma = Gemma {
        layers: pattern.into_iter().enumerate().map(layer).collect(),
        borrowers,
        sliding,
        sliding_rope: plain_rope(sliding_rope.positive_or("rope_theta", SLIDING_BASE)?),
        turning_pairs: (global_rope.positive_or("partial_rotary_factor", 0.25)? * global.rotary_pairs as f32)
            as usize,
        input_width: keys.count("hidden_size_per_layer_input")?,
        soft_cap: soft_cap(keys)?,
    };
    let expert_keys = ["num_experts", "top_k_experts", "moe_intermediate_size"];
    Ok(Config {
        architecture: Architecture::Gemma4,
        source: hugging_face::source(folder)?,
        context: keys.within("max_position_embeddings", 1..=MAX_CONTEXT)?,
        vocabulary: keys.size("vocab_size")?,
        hidden,
        epsilon: keys.positive_or("rms_norm_eps", 1e-6)?,
        mixers: vec![MixerKind::Attention; count],
        attention: global,
        rope: plain_rope(global_rope.positive_or("rope_theta", GLOBAL_BASE)?),
        ffn_width,
        experts: keys.is_set("enable_moe_block")?.then(|| experts(keys, expert_keys, hidden)).transpose()?,
        gemma: Some(if is_assistant { gemma } else { gemma.check_lenders(keys, SHARED)? }),
        may_tie: keys.get("tie_word_embeddings", Metadata::boolean)? != Some(false),
        set_aside: SENSES.iter().flat_map(|name| [format!("model.{name}"), name.to_string()]).collect(),
    })
}

/// The global shape and the sliding one. Newer files list what is different in each global layer.
fn folder_attentions(keys: &Keys, keys_are_values: bool) -> Result<(AttentionShape, AttentionShape)> {
    const KV_HEADS: &str = "num_key_value_heads";
    const GLOBAL_KV_HEADS: &str = "num_global_key_value_heads";
    let listed = Vec::from_iter(keys.group("per_layer_config").names());
    if let Some(key) = listed.iter().find(|key| !key.ends_with(".head_dim") && !key.ends_with(KV_HEADS)) {
        return Err(Error::key(*key, "is not supported for a layer by itself"));
    }
    let listed = |ending| {
        listed.iter().find(|key| key.ends_with(ending)).map(|key| key.trim_start_matches("text_config."))
    };
    let usual_kv_key = if keys_are_values && keys.has(GLOBAL_KV_HEADS) { GLOBAL_KV_HEADS } else { KV_HEADS };
    let (kv_key, dim_key) = (listed(KV_HEADS).unwrap_or(usual_kv_key), listed("head_dim"));
    // A layer that is not listed has the usual size.
    let dim_key = dim_key.unwrap_or(if keys.has("global_head_dim") { "global_head_dim" } else { "head_dim" });
    let shape = |kv_key, dim_key, window| {
        let heads = keys.size("num_attention_heads")?;
        attention(keys, heads, (kv_key, keys.size(kv_key)?), (dim_key, keys.size(dim_key)?), window)
    };
    Ok((shape(kv_key, dim_key, None)?, shape(KV_HEADS, "head_dim", Some(keys.size("sliding_window")?))?))
}
