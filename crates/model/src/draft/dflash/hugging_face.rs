//! A draft's geometry from a `config.json`, as `dflash` writes it or as `speculators` does.
//!
//! The first has the layers' keys at the top and the draft's own in `dflash_config`, or beside them.
//! The second has the layers' keys in `transformer_layer_config` and the draft's own at the top.

use riffle_formats::{Folder, Metadata, Tensor};
use riffle_ops::AttentionMask;

use super::config::{self, Block, DflashConfig, Variant, agree};
use crate::Result;
use crate::config::{Config, DEFAULT_BASE, Keys, MAX_CONTEXT, MAX_LAYERS, RopeSpec, flatten};

pub fn read(folder: &Folder, target: &Config) -> Result<Option<DflashConfig>> {
    const HEADS: [&str; 3] = ["num_attention_heads", "num_key_value_heads", "head_dim"];
    let tensors = folder.tensors();
    if !tensors.contains_key("hidden_norm.weight") {
        return Ok(None);
    }
    let mut metadata = Metadata::default();
    flatten(folder.config(), "", &mut metadata);
    flatten(&folder.config()["dflash_config"], "", &mut metadata);
    let own = Keys::new(&metadata);
    let nested = Some(own.group("transformer_layer_config")).filter(|keys| keys.first().is_some());
    let layer = nested.as_ref().unwrap_or(&own);

    agree(layer, "hidden_size", target.hidden)?;
    agree(layer, "vocab_size", target.vocabulary)?;
    agree(&own, "num_target_layers", target.layers)?;
    layer.choice("hidden_act", &["silu", "swish"])?;
    own.choice("markov_head_type", &["vanilla"])?;
    config::refuse_scaling(&own, ["input_embedding_scale", "output_multiplier"])?;

    let markov_rank = tensors.get("markov_head.markov_w1.weight").map(Tensor::columns);
    let has_selector = tensors.contains_key("candidate_selector.hidden_projection.weight");
    let variant = Variant::read(&own, has_selector, markov_rank, target)?;
    let (taps, causal) = if nested.is_some() {
        let both_ways = own.get("sliding_window_non_causal", Metadata::boolean)?.unwrap_or(has_selector);
        (config::taps(&own, "aux_hidden_state_layer_ids", 1, target)?, both_ways.then_some(false))
    } else {
        (config::taps(&own, "target_layer_ids", 0, target)?, own.get("is_causal", Metadata::boolean)?)
    };
    Ok(Some(DflashConfig {
        variant,
        ffn_width: layer.size("intermediate_size")?,
        epsilon: layer.positive_or("rms_norm_eps", 1e-6)?,
        attentions: config::attentions(layer, HEADS, masks(layer, causal)?)?,
        rope: RopeSpec::unscaled(rope_base(layer)?),
        taps,
        mask_token: config::mask_token(&own, target)?,
        block: Block::read(&own, variant)?,
    }))
}

fn masks(keys: &Keys, causal: Option<bool>) -> Result<Vec<AttentionMask>> {
    const KEY: &str = "layer_types";
    const TYPES: [&str; 2] = ["full_attention", "sliding_attention"];
    let layers = keys.within("num_hidden_layers", 1..=MAX_LAYERS)?;
    let has_window =
        keys.has("sliding_window") && keys.get("use_sliding_window", Metadata::boolean)? != Some(false);
    let window = has_window.then(|| keys.within("sliding_window", 1..=MAX_CONTEXT)).transpose()?;
    let types = match keys.get(KEY, Metadata::strings)? {
        Some(types) => types,
        None if has_window => return Err(keys.missing(KEY)),
        None => vec![TYPES[0]; layers],
    };
    if types.len() != layers {
        return Err(keys.refuse(KEY, format!("has {} entries for {layers} layers", types.len())));
    }
    match types.iter().find(|name| !TYPES.contains(name)) {
        Some(unknown) => Err(keys.unsupported(KEY, unknown, &TYPES)),
        None => Ok(types.iter().map(|&name| config::mask(name == TYPES[1], window, causal)).collect()),
    }
}

fn rope_base(keys: &Keys) -> Result<f32> {
    let (old, new) = (keys.group("rope_scaling"), keys.group("rope_parameters"));
    for group in [&old, &new] {
        group.choice("rope_type", &["default"])?;
        group.choice("type", &["default"])?;
    }
    match new.first() {
        Some(_) if !keys.has("rope_theta") || new.has("rope_theta") => new.positive("rope_theta"),
        _ => keys.positive_or("rope_theta", DEFAULT_BASE),
    }
}
