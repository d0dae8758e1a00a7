//! The least that a device must read and multiply for a step of a synthetic model.

use std::ops::Add;

use riffle_model::FrequentTokens;
use riffle_ops::{KV_SCALE_GROUP, KvFormat};

use super::Synthetic;
use super::builder::{Builder, Entry};
use super::qwen::ATTENTION_INTERVAL;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// Of weights, keys and values, and recurrent state.
    pub bytes: f64,
    /// Multiply-adds in matrices and in attention.
    pub macs: f64,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, macs: self.macs + other.macs }
    }
}

/// One read of the tensors that are `chosen` by name, for this many rows.
fn products(part: &Builder, rows: usize, chosen: impl Fn(&str) -> bool) -> Cost {
    let cost = |entry: &Entry| Cost { bytes: entry.bytes() as f64, macs: (rows * entry.values()) as f64 };
    part.entries
        .iter()
        .filter(|entry| rows > 0 && chosen(&entry.name))
        .map(cost)
        .fold(Cost::default(), Add::add)
}

/// `keys` is the number that a row sees on average.
fn attention(
    layers: usize,
    [heads, kv_heads]: [usize; 2],
    head_dim: usize,
    rows: usize,
    keys: usize,
    format: KvFormat,
) -> Cost {
    let value_bytes = match format {
        KvFormat::Int8 => 1.0 + 4.0 / KV_SCALE_GROUP as f64,
        KvFormat::Int4 => 0.5 + 2.0 / KV_SCALE_GROUP as f64,
        KvFormat::Bf16 => 2.0,
        KvFormat::F32 => 4.0,
    };
    let values = (2 * layers * head_dim * keys) as f64;
    Cost { bytes: values * kv_heads as f64 * value_bytes, macs: values * (heads * rows) as f64 }
}

impl Synthetic {
    /// A step of `rows` rows after `past` tokens, of which `outputs` have logits.
    pub fn step(&self, rows: usize, outputs: usize, past: usize, format: KvFormat) -> Cost {
        let geometry = &self.geometry;
        let dense = products(&self.target, rows, |name| name.starts_with("blk.") && !name.contains("_exps"));
        // Each row is taken to choose its experts at random.
        let all = products(&self.target, rows, |name| name.contains("_exps"));
        let used = geometry.experts.map_or(0.0, |[experts, used]| used as f64 / experts as f64);
        let experts =
            Cost { bytes: all.bytes * (1.0 - (1.0 - used).powi(rows as i32)), macs: all.macs * used };

        let layers = geometry.layers / ATTENTION_INTERVAL;
        let attention =
            attention(layers, geometry.heads, geometry.head_dim, rows, past + rows.div_ceil(2), format);
        let state = (geometry.layers - layers) * geometry.delta_heads[1] * (geometry.head_dim / 2).pow(2);
        let recurrence = Cost { bytes: (2 * state * size_of::<f32>()) as f64, macs: 0.0 };
        // Every step adds its rows to the draft's context.
        let is_context = |name: &str| {
            ["fc.weight", "attn_k.weight", "attn_v.weight"].iter().any(|end| name.ends_with(end))
        };
        let context = self.draft.as_ref().map(|draft| products(draft, rows, is_context)).unwrap_or_default();
        dense + experts + attention + recurrence + context + self.head(outputs)
    }

    /// The draft's pass over one block.
    pub fn proposal(&self, past: usize, format: KvFormat) -> Cost {
        let Some((draft, geometry)) = self.draft.as_ref().zip(self.geometry.draft) else {
            return Cost::default();
        };
        let keys = past.min(geometry.window) + Self::BLOCK;
        let (head, vocabulary) = (self.head(Self::BLOCK - 1), self.geometry.vocabulary);
        let scored = FrequentTokens::of("qwen35", vocabulary).map_or(vocabulary, |tokens| tokens.count());
        let share = scored as f64 / vocabulary as f64;
        products(draft, Self::BLOCK, |name| name.starts_with("blk.") || name.starts_with("selector_hidden"))
            + attention(geometry.layers, geometry.heads, geometry.head_dim, Self::BLOCK, keys, format)
            + Cost { bytes: head.bytes * share, macs: head.macs * share }
    }

    fn head(&self, rows: usize) -> Cost {
        let head = if self.geometry.is_tied { "token_embd.weight" } else { "output.weight" };
        products(&self.target, rows, |name| name == head)
    }
}
