//! The keys of attention and of Gated DeltaNet.

use riffle_formats::Metadata;
use riffle_ops::{AttentionMask, AttentionShape, DeltaShape, HeadOrder, Pairing};

use super::{Config, Header, Keys, rope};
use crate::Result;

/// Unless the file says otherwise, every fourth layer of a hybrid model is attention.
const ATTENTION_INTERVAL: usize = 4;

impl Header<'_> {
    /// Causal grouped-query attention. Whole heads rotate, unless a GGUF says otherwise.
    pub fn attention(&self, config: &Config) -> Result<AttentionShape> {
        self.attention_rotating(config, None)
    }

    /// The same for a family that rotates a share of each head. `default` is the share if a `config.json` has none.
    pub fn partly_rotary_attention(&self, config: &Config, default: f64) -> Result<AttentionShape> {
        self.attention_rotating(config, Some(default))
    }

    pub fn refuse_attention_bias(&self) -> Result<()> {
        self.keys.only("attention_bias", Metadata::boolean, false)
    }

    /// For each layer, whether `layer_types` gives it the type `other` rather than full attention.
    pub fn layer_types(&self, config: &Config, other: &str) -> Result<Option<Vec<bool>>> {
        const KEY: &str = "layer_types";
        let Some(types) = self.keys.get(KEY, Metadata::strings)? else { return Ok(None) };
        if types.len() != config.layers {
            return Err(self
                .keys
                .refuse(KEY, format!("has {} entries for {} layers", types.len(), config.layers)));
        }
        let known = [other, "full_attention"];
        match types.iter().find(|name| !known.contains(name)) {
            Some(unknown) => Err(self.keys.unsupported(KEY, unknown, &known)),
            None => Ok(Some(types.iter().map(|&name| name == other).collect())),
        }
    }

    pub fn delta_shape(&self) -> Result<DeltaShape> {
        let keys = &self.keys;
        if self.is_gguf() {
            return gguf_delta_shape(keys);
        }
        keys.choice("output_gate_type", &["silu", "swish"])?;
        let value_heads = keys.size("linear_num_value_heads")?;
        Ok(DeltaShape {
            key_heads: keys.divisor("linear_num_key_heads", value_heads, "linear_num_value_heads")?,
            value_heads,
            key_dim: keys.size("linear_key_head_dim")?,
            value_dim: keys.size("linear_value_head_dim")?,
            conv_taps: keys.size("linear_conv_kernel_dim")?,
            order: HeadOrder::Grouped,
        })
    }

    /// For each layer of a hybrid model, whether it is DeltaNet rather than attention.
    pub fn recurrent_layers(&self, config: &Config) -> Result<Vec<bool>> {
        let listed = match self.is_gguf() {
            true => self.gguf_recurrent_layers(config.layers)?,
            false => self.layer_types(config, "linear_attention")?,
        };
        if let Some(listed) = listed {
            return Ok(listed);
        }
        let interval = self.keys.size_or("full_attention_interval", ATTENTION_INTERVAL)?;
        Ok((1..=config.layers).map(|number| !number.is_multiple_of(interval)).collect())
    }

    /// The list may or may not include MTP layers.
    fn gguf_recurrent_layers(&self, layers: usize) -> Result<Option<Vec<bool>>> {
        const KEY: &str = "attention.recurrent_layers";
        let Some(flags) = self.keys.get(KEY, Metadata::integers)? else { return Ok(None) };
        let blocks = self.keys.size("block_count")?;
        if flags.len() != layers && flags.len() != blocks {
            return Err(self.keys.refuse(KEY, format!("has {} entries for {blocks} blocks", flags.len())));
        }
        Ok(Some(flags[..layers].iter().map(|&flag| flag != 0).collect()))
    }

    fn attention_rotating(&self, config: &Config, default_share: Option<f64>) -> Result<AttentionShape> {
        let [heads_key, kv_key, dim_key, hidden_key] = [
            ["attention.head_count", "num_attention_heads"],
            ["attention.head_count_kv", "num_key_value_heads"],
            ["attention.key_length", "head_dim"],
            ["embedding_length", "hidden_size"],
        ]
        .map(|name| self.key(name));
        let keys = &self.keys;
        let heads = keys.size(heads_key)?;
        let head_dim = match keys.has(dim_key) {
            true => keys.size(dim_key)?,
            false => config.hidden / keys.divisor(heads_key, config.hidden, hidden_key)?,
        };
        keys.only("attention.value_length", Metadata::integer, head_dim as i64)?;
        keys.only("attention.causal", Metadata::boolean, true)?;
        Ok(AttentionShape {
            heads,
            kv_heads: if keys.has(kv_key) { keys.divisor(kv_key, heads, heads_key)? } else { heads },
            head_dim,
            rotary_pairs: self.rotary_pairs(head_dim, default_share)?,
            pairing: Pairing::Halves,
            gated: false,
            mask: AttentionMask::CAUSAL,
        })
    }

    fn rotary_pairs(&self, head_dim: usize, default_share: Option<f64>) -> Result<usize> {
        const COUNT: &str = "rope.dimension_count";
        const SHARE: &str = "partial_rotary_factor";
        let (keys, holder) = (&self.keys, self.rope_holder(SHARE));
        match (self.is_gguf(), default_share) {
            (true, Some(_)) => rope::pairs(keys, COUNT, keys.size(COUNT)?, head_dim),
            (true, None) => rope::pairs(keys, COUNT, keys.size_or(COUNT, head_dim)?, head_dim),
            (false, Some(default)) => {
                let share = holder.get(SHARE, Metadata::float)?.unwrap_or(default);
                rope::pairs(&holder, SHARE, (head_dim as f64 * share) as usize, head_dim)
            }
            (false, None) => {
                holder.only(SHARE, Metadata::float, 1.0)?;
                rope::pairs(keys, "head_dim", head_dim, head_dim)
            }
        }
    }
}

/// The keys are borrowed from Mamba: the rank counts value heads, and the groups are key heads.
pub fn gguf_delta_shape(keys: &Keys) -> Result<DeltaShape> {
    let value_width = keys.size("ssm.inner_size")?;
    let value_heads = keys.divisor("ssm.time_step_rank", value_width, "ssm.inner_size")?;
    Ok(DeltaShape {
        key_heads: keys.divisor("ssm.group_count", value_heads, "ssm.time_step_rank")?,
        value_heads,
        key_dim: keys.size("ssm.state_size")?,
        value_dim: value_width / value_heads,
        conv_taps: keys.size("ssm.conv_kernel")?,
        order: HeadOrder::Tiled,
    })
}
