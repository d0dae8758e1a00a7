//! The keys of rotary position embedding (RoPE), and the frequencies that they give.

use std::f32::consts::TAU;

use riffle_formats::Metadata;
use riffle_ops::Rotary;

use super::{Header, Keys};
use crate::Result;

pub const DEFAULT_BASE: f32 = 10_000.0;

#[derive(Clone, Copy, Debug)]
pub struct RopeSpec {
    pub base: f32,
    pub scaling: Scaling,
    /// How many pairs may follow time, row and column. All zero without M-RoPE.
    pub sections: [usize; 3],
}

#[derive(Clone, Copy, Debug)]
pub enum Scaling {
    None,
    Linear {
        factor: f32,
    },
    /// Slows by `factor` the pairs that turn fewer than `low` times in the original context, keeps those
    /// that turn more than `high` times, and blends between.
    Llama3 {
        factor: f32,
        low: f32,
        high: f32,
        original_context: f32,
    },
}

impl Scaling {
    fn apply(self, frequency: f32) -> f32 {
        match self {
            Self::None => frequency,
            Self::Linear { factor } => frequency / factor,
            Self::Llama3 { factor, low, high, original_context } => {
                let turns = original_context * frequency / TAU;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                (1.0 - kept) * frequency / factor + kept * frequency
            }
        }
    }
}

impl RopeSpec {
    pub fn unscaled(base: f32) -> Self {
        Self { base, scaling: Scaling::None, sections: [0; 3] }
    }

    /// `divisors` has one entry for each pair. It is how a GGUF records Llama 3's scaling.
    pub fn rotary(&self, divisors: &[f32]) -> Rotary {
        let pairs = divisors.len();
        let frequency = |pair: usize| {
            let unscaled = self.base.powf(pair as f32 / pairs as f32).recip();
            self.scaling.apply(unscaled) / divisors[pair]
        };
        // The axes take turns. One whose section is used up leaves its turn to time.
        let axis = |pair: usize| if pair / 3 < self.sections[pair % 3] { pair % 3 } else { 0 };
        Rotary {
            frequencies: (0..pairs).map(frequency).collect(),
            axes: (0..pairs).map(axis).collect(),
            attention_factor: 1.0,
        }
    }
}

impl<'a> Header<'a> {
    pub fn rope(&self) -> Result<RopeSpec> {
        if self.is_gguf() { gguf_rope(&self.keys.group("rope")) } else { self.folder_rope() }
    }

    /// Interleaved M-RoPE. `default` has the sections if a `config.json` has none.
    pub fn multimodal_rope(&self, default: [usize; 3]) -> Result<RopeSpec> {
        const KEY: &str = "rope.dimension_sections";
        let rope = self.rope()?;
        let sections = if self.is_gguf() {
            read_sections(&self.keys, KEY)?.ok_or_else(|| self.keys.missing(KEY))?
        } else {
            self.rope_group().only("mrope_interleaved", Metadata::boolean, true)?;
            read_sections(&self.rope_group(), "mrope_section")?.unwrap_or(default)
        };
        Ok(RopeSpec { sections, ..rope })
    }

    /// Where `key` is. Transformers 5 moved some keys into the group from beside it.
    pub(super) fn rope_holder(&self, key: &str) -> Keys<'a> {
        let group = self.rope_group();
        if group.has(key) { group } else { self.keys.clone() }
    }

    /// Transformers 5 renamed this group.
    fn rope_group(&self) -> Keys<'a> {
        let old = self.keys.group("rope_scaling");
        if old.first().is_some() { old } else { self.keys.group("rope_parameters") }
    }

    fn folder_rope(&self) -> Result<RopeSpec> {
        let group = self.rope_group();
        let type_key = if group.has("type") && !group.has("rope_type") { "type" } else { "rope_type" };
        let scaling = match group.choice(type_key, &["default", "linear", "llama3"])? {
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
        let base = self.rope_holder("rope_theta").positive_or("rope_theta", DEFAULT_BASE)?;
        Ok(RopeSpec { scaling, ..RopeSpec::unscaled(base) })
    }
}

fn gguf_rope(keys: &Keys) -> Result<RopeSpec> {
    // A factor with no type is linear, and a factor of 0 is no scaling.
    let factor = if keys.has("scaling.factor") { "scaling.factor" } else { "scale_linear" };
    let is_scaled = keys.choice("scaling.type", &["none", "linear"])? != Some("none")
        && keys.get(factor, Metadata::float)?.is_some_and(|factor| factor != 0.0);
    keys.only("scaling.attn_factor", Metadata::float, 1.0)?;
    let base = keys.positive_or("freq_base", DEFAULT_BASE)?;
    let scaling = if is_scaled { Scaling::Linear { factor: keys.positive(factor)? } } else { Scaling::None };
    Ok(RopeSpec { scaling, ..RopeSpec::unscaled(base) })
}

/// GGUF adds a fourth section, which these architectures leave empty.
fn read_sections(keys: &Keys, key: &str) -> Result<Option<[usize; 3]>> {
    let Some(sections) = keys.get(key, Metadata::integers)? else { return Ok(None) };
    match sections[..] {
        [time, row, column] | [time, row, column, 0] if time.min(row).min(column) >= 0 => {
            Ok(Some([time, row, column].map(|pairs| pairs as usize)))
        }
        _ => Err(keys.refuse(key, "should be three counts: time, row and column")),
    }
}

/// The pairs in `dimensions`, which `key` gave.
pub fn pairs(keys: &Keys, key: &str, dimensions: usize, head_dim: usize) -> Result<usize> {
    if (2..=head_dim).contains(&dimensions) && dimensions.is_multiple_of(2) {
        return Ok(dimensions / 2);
    }
    let problem =
        format!("rotates {dimensions} dimensions, but should rotate an even number from 2 to {head_dim}");
    Err(keys.refuse(key, problem))
}
