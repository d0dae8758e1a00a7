//! One layer of a draft: attention over the context and the block, and then an MLP.

use riffle_ops::{Activation, Backend};

use super::branch::Branch;
use super::config::DflashConfig;
use crate::Result;
use crate::loader::Loader;
use crate::nn::{Attention, AttentionSpec, KvSource, Mlp, Pass};
use crate::scratch::Rope;

/// Every snapshot holds a whole window, so a longer one is cheaper in pages, which cache entries share.
const MAX_RING_WINDOW: usize = 4096;

pub struct Layer<B: Backend> {
    around_attention: Branch<B>,
    attention: Attention<B>,
    around_mlp: Branch<B>,
    mlp: Mlp<B>,
}

impl<B: Backend> Layer<B> {
    pub fn load(loader: &mut Loader<B>, config: &DflashConfig, index: usize, rope: Rope) -> Result<Self> {
        let mut shape = config.attentions[index];
        // DSpark is trained with its window measured from the block's start.
        shape.mask.anchored = config.is_dspark();
        // A model that needs no snapshots can resume from any cached token, and a ring would take that away.
        let is_ring = shape.mask.window <= MAX_RING_WINDOW && loader.states.layout().needs_snapshots();
        let kv = if is_ring { KvSource::Own } else { KvSource::OwnPaged };
        let attention = AttentionSpec { kv, has_qk_norm: true, ..AttentionSpec::new(shape, rope) };
        let around_attention = [
            ["attn_norm.weight", "input_layernorm.weight"],
            ["attn_conv_base", "attention_conv.base_kernel"],
            ["attn_conv_proj.weight", "attention_conv.kernel_projection.weight"],
        ];
        let around_mlp = [
            ["ffn_norm.weight", "post_attention_layernorm.weight"],
            ["ffn_conv_base", "mlp_conv.base_kernel"],
            ["ffn_conv_proj.weight", "mlp_conv.kernel_projection.weight"],
        ];
        Ok(Self {
            around_attention: Branch::load(loader, around_attention, config.conv())?,
            attention: Attention::load(loader, attention)?,
            around_mlp: Branch::load(loader, around_mlp, config.conv())?,
            mlp: Mlp::load(loader, config.ffn_width, Activation::Silu)?,
        })
    }

    /// Rows of context only become keys and values. They skip the norm, the convolutions and the MLP.
    pub fn store_context(&self, pass: &mut Pass<B>, context: &B::Buffer) {
        self.attention.store_kv(pass, context);
    }

    pub fn forward(&self, pass: &mut Pass<B>, x: &mut B::Buffer) {
        self.around_attention.add(pass, x, |pass, input| self.attention.forward(pass, input));
        self.around_mlp.add(pass, x, |pass, input| self.mlp.forward(pass, input));
    }
}
