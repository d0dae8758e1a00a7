//! Rotary frequencies and their axes.

use std::f32::consts::TAU;

use riffle_formats::Metadata;
use riffle_ops::Rotary;

use super::keys::Keys;
use crate::Result;

pub const DEFAULT_BASE: f32 = 10_000.0;

#[derive(Clone, Copy, Debug)]
pub struct Rope {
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

impl Rope {
    /// `divisors` has one entry for each pair. It is how a GGUF records Llama 3's scaling.
    pub fn rotary(&self, divisors: &[f32]) -> Rotary {
        let pairs = divisors.len();
        let frequency = |pair: usize| {
            let unscaled = self.base.powf(pair as f32 / pairs as f32).recip();
            self.scaling.apply(unscaled) / divisors[pair]
        };
        // The axes take turns. One whose section is used up leaves its turn to time.
        let axis = |pair: usize| if pair / 3 < self.sections[pair % 3] { pair % 3 } else { 0 };
        Rotary { frequencies: (0..pairs).map(frequency).collect(), axes: (0..pairs).map(axis).collect() }
    }
}

/// GGUF adds a fourth section, which these architectures leave empty.
pub fn read_sections(keys: &Keys, key: &str) -> Result<Option<[usize; 3]>> {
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
