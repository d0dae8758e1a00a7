//! A few queries against one segment of keys, folded into their running softmax.

use std::ops::Range;

use super::format::{Stored, TILE};
use crate::dense::{accumulate, accumulate_first};
use crate::rows::{add_scaled, scale};
use crate::simd::{LANES, LINE, Math, Simd, prefetch};

/// Keys that are scored together. Segments start at fixed positions, so results never depend on a step.
pub const SEGMENT: usize = 256;
const VECTORS: usize = TILE / LANES;

/// An online softmax over some of a query's keys. It is laid out as the weighted sum of their values, then a
/// vector that starts with the highest score and the sum of the weights.
pub struct PartialSoftmax;

impl PartialSoftmax {
    pub const fn len(dim: usize) -> usize {
        dim + LANES
    }

    /// The peak starts finite, so that a query that sees none of the keys stays exactly empty.
    #[inline(always)]
    pub fn clear(partial: &mut [f32]) {
        partial.fill(0.0);
        partial[partial.len() - LANES] = f32::MIN;
    }

    #[inline(always)]
    pub fn total(partial: &[f32]) -> f32 {
        partial[partial.len() - LANES + 1]
    }

    #[inline(always)]
    pub fn merge<S: Simd>(s: S, partial: &mut [f32], other: &[f32]) {
        let dim = partial.len() - LANES;
        let factor = (other[dim] - Self::raise_peak(s, partial, other[dim])).exp();
        add_scaled(s, &mut partial[..dim], factor, &other[..dim]);
        partial[dim + 1] += factor * other[dim + 1];
    }

    /// Returns the new peak.
    #[inline(always)]
    fn raise_peak<S: Simd>(s: S, partial: &mut [f32], score: f32) -> f32 {
        let dim = partial.len() - LANES;
        if score > partial[dim] {
            let factor = (partial[dim] - score).exp();
            scale(s, &mut partial[..dim], factor);
            (partial[dim], partial[dim + 1]) = (score, factor * partial[dim + 1]);
        }
        partial[dim]
    }
}

pub struct Segment<'a> {
    /// One KV head's part of each page.
    pub pages: &'a [&'a [u8]],
    /// The pages of the next segment, to prefetch.
    pub next_pages: &'a [&'a [u8]],
    /// Padded to whole tiles.
    pub dim: usize,
    /// How many dimensions hold data. The rest are zeros.
    pub used: usize,
}

impl Segment<'_> {
    /// `queries` is `[T, dim]`, already scaled. `visible` has the keys of this segment that each query
    /// attends to; the last query's range must end last.
    pub fn attend<S: Simd, E: Stored, const T: usize>(
        &self,
        s: S,
        queries: &[f32],
        visible: &[Range<usize>],
        partials: &mut [f32],
    ) {
        s.vectorize(
            #[inline(always)]
            || {
                // Before a window, pages may hold another sequence's leftovers, which need not be finite.
                let (skipped, keys) = (visible[0].start / TILE, visible[T - 1].end);
                let mut weights = [[0.0; SEGMENT]; T];
                self.score::<S, E, T>(s, queries, skipped, keys, &mut weights);
                for (row, partial) in partials.chunks_exact_mut(PartialSoftmax::len(self.dim)).enumerate() {
                    softmax(s, &mut weights[row][..keys.next_multiple_of(TILE)], &visible[row], partial);
                }
                self.add_values::<S, E, T>(s, &weights, skipped, keys, partials);
            },
        );
    }

    #[inline(always)]
    fn score<S: Simd, E: Stored, const T: usize>(
        &self,
        s: S,
        queries: &[f32],
        skipped: usize,
        keys: usize,
        out: &mut [[f32; SEGMENT]; T],
    ) {
        let tiles = self.dim / TILE;
        for (index, page) in self.pages[..keys.div_ceil(TILE)].iter().enumerate().skip(skipped) {
            let mut scores = [[s.zero(); T]; VECTORS];
            for part in 0..tiles {
                prefetch_tile::<E>(page, tiles + part);
                let tile = &page[part * E::TILE_BYTES..][..E::TILE_BYTES];
                let mut x = [&[][..]; T];
                for row in 0..T {
                    x[row] = &queries[row * self.dim + part * TILE..][..TILE];
                }
                if !E::SCALED {
                    accumulate(s, &E::strips(tile)[..TILE.min(self.used - part * TILE)], &x, &mut scores);
                    continue;
                }
                let mut sums = [[s.zero(); T]; VECTORS];
                accumulate(s, E::strips(tile), &x, &mut sums);
                for vector in 0..VECTORS {
                    let scales = E::scales(s, tile, vector);
                    for row in 0..T {
                        scores[vector][row] = s.mul_add(sums[vector][row], scales, scores[vector][row]);
                    }
                }
            }
            for vector in 0..VECTORS {
                for row in 0..T {
                    s.write(&mut out[row], index * TILE + vector * LANES, scores[vector][row]);
                }
            }
        }
    }

    #[inline(always)]
    fn add_values<S: Simd, E: Stored, const T: usize>(
        &self,
        s: S,
        weights: &[[f32; SEGMENT]; T],
        skipped: usize,
        keys: usize,
        partials: &mut [f32],
    ) {
        let (tiles, stride) = (self.dim / TILE, PartialSoftmax::len(self.dim));
        let mut scaled = [[0.0; TILE]; T];
        for part in 0..tiles {
            let mut sums = [[s.zero(); T]; VECTORS];
            for (index, page) in self.pages[..keys.div_ceil(TILE)].iter().enumerate().skip(skipped) {
                if let Some(next) = self.next_pages.get(index) {
                    prefetch_tile::<E>(next, part);
                }
                let tile = &page[(tiles + part) * E::TILE_BYTES..][..E::TILE_BYTES];
                for vector in 0..VECTORS * usize::from(E::SCALED) {
                    let scales = E::scales(s, tile, vector);
                    for row in 0..T {
                        let weights = s.read(&weights[row], index * TILE + vector * LANES);
                        s.write(&mut scaled[row], vector * LANES, s.mul(weights, scales));
                    }
                }
                let mut x = [&[][..]; T];
                for row in 0..T {
                    x[row] = if E::SCALED { &scaled[row] } else { &weights[row][index * TILE..][..TILE] };
                }
                // Past the last key, a page holds another sequence's leftovers, which need not be finite.
                let strips = &E::strips(tile)[..TILE.min(keys - index * TILE)];
                if !E::SCALED && self.used - part * TILE <= LANES {
                    accumulate_first(s, strips, &x, &mut sums);
                } else {
                    accumulate(s, strips, &x, &mut sums);
                }
            }
            for row in 0..T {
                let out = &mut partials[row * stride + part * TILE..][..TILE];
                for vector in 0..VECTORS {
                    let total = s.add(s.read(out, vector * LANES), sums[vector][row]);
                    s.write(out, vector * LANES, total);
                }
            }
        }
    }
}

#[inline(always)]
fn prefetch_tile<E: Stored>(page: &[u8], tile: usize) {
    for line in 0..E::TILE_BYTES / LINE {
        prefetch(page.as_ptr().wrapping_add(tile * E::TILE_BYTES + line * LINE));
    }
}

/// Turns scores into weights relative to the partial's peak, and adds them to its total.
#[inline(always)]
fn softmax<S: Simd>(s: S, scores: &mut [f32], visible: &Range<usize>, partial: &mut [f32]) {
    scores[..visible.start].fill(f32::NEG_INFINITY);
    scores[visible.end..].fill(f32::NEG_INFINITY);
    let scores = scores.as_chunks_mut().0;
    let mut peaks = s.splat(f32::MIN);
    for scores in &*scores {
        peaks = s.max(peaks, s.load(scores));
    }
    let peak = s.splat(PartialSoftmax::raise_peak(s, partial, s.max_lane(peaks)));
    let mut total = s.zero();
    for scores in scores {
        let weights = s.exp(s.sub(s.load(scores), peak));
        (*scores, total) = (s.to_array(weights), s.add(total, weights));
    }
    partial[partial.len() - LANES + 1] += s.sum_lanes(total);
}
