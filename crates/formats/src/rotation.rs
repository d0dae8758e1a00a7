//! The Hadamard rotation that a matrix's input needs before it is multiplied by the stored weights.

use std::fmt;

/// A permutation of whole heads, then a scale for each channel, then a Hadamard transform of each block.
#[derive(PartialEq)]
pub struct HadamardRotation {
    pub regrouping: Regrouping,
    pub scales: Vec<f32>,
    /// A power of two that divides the width. With 1 there is no transform.
    pub block: usize,
}

/// Takes head `round · groups + group` to place `group · rounds + round`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Regrouping {
    pub groups: usize,
    pub rounds: usize,
    pub head_dim: usize,
}

impl Regrouping {
    pub fn none(width: usize) -> Self {
        Self { groups: 1, rounds: 1, head_dim: width }
    }

    /// The input channel that is moved to `channel`.
    #[inline]
    pub fn source(self, channel: usize) -> usize {
        let place = channel / self.head_dim;
        (place % self.rounds * self.groups + place / self.rounds) * self.head_dim + channel % self.head_dim
    }
}

impl HadamardRotation {
    /// From an input to what the stored weights multiply. Always inlined, so that a SIMD caller has it
    /// compiled for its own instruction set.
    #[inline(always)]
    pub fn apply(&self, x: &[f32], out: &mut [f32]) {
        let (dim, gain) = (self.regrouping.head_dim, self.gain());
        for (place, (out, scales)) in out.chunks_mut(dim).zip(self.scales.chunks(dim)).enumerate() {
            let x = &x[self.regrouping.source(place * dim)..][..dim];
            for ((out, x), scale) in out.iter_mut().zip(x).zip(scales) {
                *out = x * scale * gain;
            }
        }
        for block in out.chunks_mut(self.block) {
            hadamard(block);
        }
    }

    /// The transpose: from a stored row to the one that the plain input would need.
    pub fn restore(&self, row: &mut [f32]) {
        let gain = self.gain();
        row.chunks_mut(self.block).for_each(hadamard);
        row.iter_mut().zip(&self.scales).for_each(|(value, scale)| *value *= scale * gain);
        // No table that a step looks up is regrouped, so this never allocates there.
        if self.regrouping != Regrouping::none(row.len()) {
            let stored = Vec::from(&*row);
            stored
                .into_iter()
                .enumerate()
                .for_each(|(channel, value)| row[self.regrouping.source(channel)] = value);
        }
    }

    /// The normalization that makes the Hadamard transform its own inverse.
    #[inline]
    pub fn gain(&self) -> f32 {
        (self.block as f32).sqrt().recip()
    }
}

#[inline(always)]
fn hadamard(block: &mut [f32]) {
    // The first stages lie within a vector, and are only fast when their sizes are constants.
    const RUN: usize = 16;
    let (runs, _) = block.as_chunks_mut::<RUN>();
    let mut half = if runs.is_empty() { 1 } else { RUN };
    for run in runs {
        butterflies(run, 1);
        butterflies(run, 2);
        butterflies(run, 4);
        butterflies(run, 8);
    }
    while half < block.len() {
        butterflies(block, half);
        half *= 2;
    }
}

#[inline(always)]
fn butterflies(values: &mut [f32], half: usize) {
    for pair in values.chunks_exact_mut(2 * half) {
        let (first, second) = pair.split_at_mut(half);
        for (a, b) in first.iter_mut().zip(second) {
            (*a, *b) = (*a + *b, *a - *b);
        }
    }
}

impl fmt::Debug for HadamardRotation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "blocks of {}, {:?}", self.block, self.regrouping)
    }
}
