//! A draft's geometry from GGUF metadata.

use riffle_formats::{Gguf, Metadata, Tensor};
use riffle_ops::AttentionMask;

use super::config::{self, Block, DflashConfig, Variant, agree};
use crate::config::{Config, DEFAULT_BASE, Keys, MAX_CONTEXT, MAX_LAYERS, RopeSpec};
use crate::{Error, Result};

pub fn read(file: &Gguf, target: &Config) -> Result<Option<DflashConfig>> {
    const ARCHITECTURE: &str = "general.architecture";
    const HEADS: [&str; 3] = ["head_count", "head_count_kv", "key_length"];
    let root = Keys::new(file.metadata());
    match root.get(ARCHITECTURE, Metadata::string)? {
        Some("dflash") => {}
        Some("dspark") => {
            return Err(Error::key(ARCHITECTURE, r#"is "dspark", Prism's draft, which is not supported"#));
        }
        _ => return Ok(None),
    }
    let (keys, tokenizer) = (root.group("dflash"), root.group("tokenizer.ggml"));
    agree(&keys, "embedding_length", target.hidden)?;
    agree(&keys, "vocab_size", target.vocabulary)?;
    agree_on_tokens(&tokenizer, target)?;
    config::refuse_scaling(&keys, ["embedding_scale", "logit_scale"])?;

    let (attention, rope) = (keys.group("attention"), keys.group("rope"));
    let masks = masks(&attention, keys.within("block_count", 1..=MAX_LAYERS)?)?;
    let attentions = config::attentions(&attention, HEADS, masks)?;
    attention.only("value_length", Metadata::integer, attentions[0].head_dim as i64)?;
    rope.only("dimension_count", Metadata::integer, attentions[0].head_dim as i64)?;
    rope.choice("scaling.type", &["none"])?;

    let markov_rank = file.tensors().get("markov_w1.weight").map(Tensor::columns);
    let has_selector = file.tensors().contains_key("selector_hidden.weight");
    let variant = Variant::read(&keys, has_selector, markov_rank, target)?;
    Ok(Some(DflashConfig {
        variant,
        ffn_width: keys.size("feed_forward_length")?,
        epsilon: attention.positive("layer_norm_rms_epsilon")?,
        attentions,
        rope: RopeSpec::unscaled(rope.positive_or("freq_base", DEFAULT_BASE)?),
        taps: config::taps(&keys, "target_layers", 1, target)?,
        mask_token: config::mask_token(if keys.has("mask_token_id") { &keys } else { &tokenizer }, target)?,
        block: Block::read(&keys, variant)?,
    }))
}

/// Conversion copies the target's tokens, padded to the size of its embedding.
fn agree_on_tokens(tokenizer: &Keys, target: &Config) -> Result<()> {
    match tokenizer.get("tokens", Metadata::strings)?.map(|tokens| tokens.len()) {
        Some(count) if count != target.vocabulary => Err(tokenizer
            .refuse("tokens", format!("has {count} entries, but the model has {}", target.vocabulary))),
        _ => Ok(()),
    }
}

fn masks(keys: &Keys, layers: usize) -> Result<Vec<AttentionMask>> {
    const WINDOW: &str = "sliding_window";
    const PATTERN: &str = "sliding_window_pattern";
    let window = if keys.has(WINDOW) { keys.within(WINDOW, 0..=MAX_CONTEXT)? } else { 0 };
    let slides = match window {
        0 => vec![0; layers],
        _ => keys.get(PATTERN, Metadata::integers)?.ok_or_else(|| keys.missing(PATTERN))?,
    };
    if slides.len() != layers {
        return Err(keys.refuse(PATTERN, format!("has {} entries for {layers} layers", slides.len())));
    }
    let causal = keys.get("causal", Metadata::boolean)?;
    Ok(slides.into_iter().map(|flag| config::mask(flag != 0, Some(window), causal)).collect())
}
