//! Rotary position embedding. Layers with equal frequencies share the angles of a step.

use riffle_ops::Backend;

use crate::config::{Name, RopeSpec};
use crate::loader::Loader;
use crate::scratch::Rope;

/// Only a GGUF has it. Each pair's frequency is divided by its entry.
pub const DIVISORS: Name = ["rope_freqs.weight"; 2];

/// With the file's [`DIVISORS`], if it has any.
pub fn load<B: Backend>(loader: &mut Loader<B>, spec: &RopeSpec, pairs: usize) -> Rope {
    let has_divisors = loader.config.source.is_gguf() && loader.tensors.has(DIVISORS);
    let divisors =
        if has_divisors { loader.tensors.claim(DIVISORS, &[pairs]).to_f32() } else { vec![1.0; pairs] };
    with_divisors(loader, spec, &divisors)
}

pub fn with_divisors<B: Backend>(loader: &mut Loader<B>, spec: &RopeSpec, divisors: &[f32]) -> Rope {
    loader.scratch.rope(spec.rotary(divisors), loader.capacity.rows)
}
