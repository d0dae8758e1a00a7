//! The gated delta rule for one value head.
//!
//! A head's state is `[value block, key_dim, 32 values]`. Its columns never mix, so a block stays in L1
//! for a whole run of rows. One pass over it applies a row, reads it with that row's query, and reads
//! it with the next row's key.

use crate::dense::Strip;
use crate::panel::PANEL;
use crate::simd::{LANES, Math, Simd, prefetch};

const VECTORS: usize = PANEL / LANES;
/// How far ahead of the first pass the state is prefetched, in strips.
const PREFETCH_STRIPS: usize = 32;

/// A run of rows for one head. Both dimensions are padded with zeros to whole panels.
pub struct Run<'a> {
    /// `[rows, key_dim]`
    pub queries: &'a [f32],
    pub keys: &'a [f32],
    pub key_dim: usize,
    /// For each row: the decay that the state is multiplied by, and beta, the share of the error that is
    /// written.
    pub gates: &'a [[f32; 2]],
}

impl Run<'_> {
    /// `values` is `[rows, value_dim]`, and is replaced by the outputs.
    #[inline(always)]
    pub fn advance<S: Simd>(&self, s: S, state: &mut [Strip<f32>], values: &mut [f32]) {
        for (index, block) in state.chunks_exact_mut(self.key_dim).enumerate() {
            self.advance_vectors(s, block, 0, index * PANEL, values);
            if S::TILE_VECTORS == 1 {
                self.advance_vectors(s, block, 1, index * PANEL, values);
            }
        }
    }

    /// Even and odd strips are summed apart, so that the additions do not wait for each other.
    #[inline(always)]
    fn advance_vectors<S: Simd>(
        &self,
        s: S,
        block: &mut [Strip<f32>],
        first: usize,
        column: usize,
        values: &mut [f32],
    ) {
        let (rows, vectors) = (self.gates.len(), first..first + S::TILE_VECTORS);
        let (block, value_dim) = (block.as_chunks_mut::<2>().0, values.len() / rows);
        let pairs = block.len();

        let mut recalled = [[s.zero(); VECTORS]; 2];
        for (strips, key) in block.iter().zip(self.pairs(self.keys, 0)) {
            for parity in 0..2 {
                for vector in 0..VECTORS {
                    prefetch(
                        std::ptr::from_ref(&strips[parity][vector]).wrapping_add(PREFETCH_STRIPS * VECTORS),
                    );
                }
                for vector in vectors.clone() {
                    let memory = s.load(&strips[parity][vector]);
                    recalled[parity][vector] =
                        s.mul_add(memory, s.splat(key[parity]), recalled[parity][vector]);
                }
            }
        }
        for (row, &[decay, beta]) in self.gates.iter().enumerate() {
            let values = &mut values[row * value_dim + column..][..PANEL];
            let mut delta = [s.zero(); VECTORS];
            for vector in vectors.clone() {
                let sum = s.add(recalled[0][vector], recalled[1][vector]);
                let error = s.mul_add(sum, s.splat(-decay), s.read(values, vector * LANES));
                delta[vector] = s.mul(error, s.splat(beta));
            }
            let (query, key) =
                (&self.pairs(self.queries, row)[..pairs], &self.pairs(self.keys, row)[..pairs]);
            let next_key = &self.pairs(self.keys, (row + 1).min(rows - 1))[..pairs];
            let mut read = [[s.zero(); VECTORS]; 2];
            recalled = read;
            for pair in 0..pairs {
                for parity in 0..2 {
                    for vector in vectors.clone() {
                        let stored = &mut block[pair][parity][vector];
                        let decayed = s.mul(s.load(stored), s.splat(decay));
                        let memory = s.mul_add(s.splat(key[pair][parity]), delta[vector], decayed);
                        *stored = s.to_array(memory);
                        read[parity][vector] =
                            s.mul_add(memory, s.splat(query[pair][parity]), read[parity][vector]);
                        recalled[parity][vector] =
                            s.mul_add(memory, s.splat(next_key[pair][parity]), recalled[parity][vector]);
                    }
                }
            }
            for vector in vectors.clone() {
                s.write(values, vector * LANES, s.add(read[0][vector], read[1][vector]));
            }
        }
    }

    #[inline(always)]
    fn pairs<'a>(&self, rows: &'a [f32], row: usize) -> &'a [[f32; 2]] {
        rows[row * self.key_dim..][..self.key_dim].as_chunks().0
    }
}
