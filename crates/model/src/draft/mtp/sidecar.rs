//! The checks on an MTP layer that comes in a GGUF of its own.

use crate::config::Config;
use crate::{Error, Result};

/// The layer runs in the target's buffers and with its rotations, so nothing about them may differ.
pub fn check_fit(sidecar: &Config, target: &Config) -> Result<()> {
    let differs = |own: &str, wanted: &str| format!("is {own}, but the model's is {wanted}");
    let [architecture, wanted] = [sidecar, target].map(|config| config.architecture.name());
    if architecture != wanted {
        return Err(Error::key("general.architecture", differs(architecture, wanted)));
    }
    if let Some(((key, own), (_, wanted))) =
        geometry(sidecar).into_iter().zip(geometry(target)).find(|(own, wanted)| own != wanted)
    {
        return Err(Error::key(format!("{architecture}.{key}"), differs(&own, &wanted)));
    }
    if sidecar.vocabulary != target.vocabulary {
        let problem = format!("has {} tokens, but the model has {}", sidecar.vocabulary, target.vocabulary);
        return Err(Error::tensor("token_embd.weight", problem));
    }
    Ok(())
}

/// By GGUF key.
fn geometry(config: &Config) -> Vec<(&'static str, String)> {
    let attention = config.attention;
    let mut sizes = vec![
        ("embedding_length", config.hidden),
        ("attention.head_count", attention.heads),
        ("attention.head_count_kv", attention.kv_heads),
        ("attention.key_length", attention.head_dim),
        ("rope.dimension_count", 2 * attention.rotary_pairs),
    ];
    match config.experts {
        None => sizes.push(("feed_forward_length", config.ffn_width)),
        Some(shape) => sizes.extend([
            ("expert_count", shape.experts),
            ("expert_used_count", shape.used),
            ("expert_feed_forward_length", shape.width),
            ("expert_shared_feed_forward_length", config.ffn_width),
        ]),
    }
    let sizes = sizes.into_iter().map(|(key, size)| (key, size.to_string()));
    sizes.chain([("rope.freq_base", config.rope.base.to_string())]).collect()
}
