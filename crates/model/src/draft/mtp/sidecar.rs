//! The checks on an MTP layer that comes in a GGUF of its own.

use riffle_formats::Gguf;

use crate::config::Config;
use crate::{Error, Result};

const TOKEN_MAP: &str = "d2t";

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

/// FastMTP's head has rows for the commoner tokens only. This is the token of each, if the file has such a map.
pub fn tokens_of_rows(file: &Gguf, vocabulary: usize) -> Result<Option<Vec<u32>>> {
    let refuse = |problem: String| Error::tensor(TOKEN_MAP, problem);
    if let Some(floats) = file.tensors().get(TOKEN_MAP) {
        return Err(refuse(format!("is {}, but should be I32 or I64", floats.dtype())));
    }
    let Some(map) = file.integers().get(TOKEN_MAP) else { return Ok(None) };
    if !matches!(map.shape(), [len] if (1..=vocabulary).contains(len)) {
        return Err(refuse(format!("has shape {:?}, but should list 1 to {vocabulary} tokens", map.shape())));
    }
    let mut seen = vec![false; vocabulary];
    let token = |id: i64| match usize::try_from(id).ok().and_then(|index| seen.get_mut(index)) {
        None => Err(refuse(format!("holds {id}, which is not one of the model's {vocabulary} tokens"))),
        Some(true) => Err(refuse(format!("holds token {id} twice"))),
        Some(is_seen) => {
            *is_seen = true;
            Ok(id as u32)
        }
    };
    map.values().into_iter().map(token).collect::<Result<_>>().map(Some)
}
