//! Llama, and the families that are published as it, such as SmolLM2.

use std::ops::Range;

use riffle_ops::{Activation, AttentionShape, Backend, Pairing};

use super::Architecture;
use crate::Result;
use crate::config::{Config, Header, RopeSpec};
use crate::loader::Loader;
use crate::nn::{Attention, AttentionSpec, Block, Decoder, Layers, Mlp, RmsNorm, rope};

#[derive(Clone, Debug)]
pub struct Llama {
    attention: AttentionShape,
    rope: RopeSpec,
    mlp_width: usize,
}

impl Architecture for Llama {
    fn read(header: &Header, config: &mut Config) -> Result<Self> {
        header.refuse_attention_bias()?;
        // Conversion to GGUF interleaves the two halves of each query and key head.
        let pairing = if header.is_gguf() { Pairing::Neighbours } else { Pairing::Halves };
        Ok(Self {
            mlp_width: header.mlp_width()?,
            attention: AttentionShape { pairing, ..header.attention(config)? },
            rope: header.rope(config)?,
        })
    }

    fn load<B: Backend>(&self, loader: &mut Loader<B>, layers: Range<usize>) -> Result<Box<dyn Layers<B>>> {
        let rope = rope::load(loader, &self.rope, self.attention.rotary_pairs);
        Decoder::boxed(loader, layers, |loader, _| {
            Ok(Block {
                mixer_norm: RmsNorm::load(loader, ["attn_norm.weight", "input_layernorm.weight"])?,
                mixer: Box::new(Attention::load(loader, AttentionSpec::new(self.attention, rope))?),
                ffn_norm: RmsNorm::load(loader, ["ffn_norm.weight", "post_attention_layernorm.weight"])?,
                ffn: Box::new(Mlp::load(loader, self.mlp_width, Activation::Silu)?),
            })
        })
    }
}
