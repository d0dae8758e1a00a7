//! Attention over a segment of F32 or BF16 keys and values, a few queries at a time.

use std::array::from_fn;
use std::ops::Range;

use bytemuck::cast_slice;

use super::format::{TILE, VECTORS, tile_bytes};
use super::segment::{SEGMENT, Segment, even_parts, pages_of};
use super::softmax::{PartialSoftmax, softmax};
use crate::dense::{Element, Strip, accumulate, turns, vectors_of};
use crate::simd::{LANES, LINE, Math, Simd, prefetch, unroll, with_rows};

/// Folds the segment into each query's partial softmax.
pub fn attend<S: Simd, E: Element>(s: S, segment: &Segment, partials: &mut [f32]) {
    let (len, tiles) = (PartialSoftmax::len(segment.dim), even_parts(segment.query_count(), S::TILE_ROWS));
    let lines = tile_bytes(segment.format) / LINE;
    for (index, queries) in tiles.clone().enumerate() {
        let tile = QueryTile {
            segment,
            first: queries.start,
            prefetched: lines * index / tiles.len()..lines * (index + 1) / tiles.len(),
        };
        let partials = &mut partials[queries.start * len..queries.end * len];
        with_rows!(S, queries.len(), T => tile.attend::<S, E, T>(s, partials));
    }
}

struct QueryTile<'a> {
    segment: &'a Segment<'a>,
    first: usize,
    /// The cache lines that these queries prefetch of a later tile, for each tile that they multiply.
    prefetched: Range<usize>,
}

impl QueryTile<'_> {
    fn attend<S: Simd, E: Element, const T: usize>(&self, s: S, partials: &mut [f32]) {
        s.vectorize(
            #[inline(always)]
            || {
                let (keys, mut weights) =
                    (self.segment.keys_of(self.first..self.first + T), [[0.0; SEGMENT]; T]);
                self.score::<S, E, T>(s, &keys, &mut weights);
                let partials_of_rows = partials.chunks_exact_mut(PartialSoftmax::len(self.segment.dim));
                for (row, partial) in partials_of_rows.enumerate() {
                    let visible = (self.segment.visible)(self.first + row);
                    softmax(s, &mut weights[row][..keys.end.next_multiple_of(TILE)], &visible, partial);
                }
                for part in 0..self.segment.parts() {
                    if self.segment.used - part * TILE <= LANES {
                        self.add_values::<S, E, T>(s, &weights, &keys, part, 0..1, partials);
                        continue;
                    }
                    unroll!(turn < turns::<S, T>(), at most 2, {
                        self.add_values::<S, E, T>(s, &weights, &keys, part, vectors_of::<S, T>(turn), partials);
                    });
                }
            },
        );
    }

    #[inline(always)]
    fn prefetch(&self, page: &[u8], tile: usize) {
        let tile = page.as_ptr().wrapping_add(tile * tile_bytes(self.segment.format));
        for line in self.prefetched.clone() {
            prefetch(tile.wrapping_add(line * LINE));
        }
    }

    #[inline(always)]
    fn score<S: Simd, E: Element, const T: usize>(
        &self,
        s: S,
        keys: &Range<usize>,
        out: &mut [[f32; SEGMENT]; T],
    ) {
        let segment = self.segment;
        for page in pages_of(keys) {
            unroll!(turn < turns::<S, T>(), at most 2, {
                let (vectors, mut scores) = (vectors_of::<S, T>(turn), [[s.zero(); T]; VECTORS]);
                for part in 0..segment.parts() {
                    if turn == 0 {
                        self.prefetch(segment.pages[page], segment.parts() + part);
                    }
                    let x = from_fn(|row| &segment.queries[(self.first + row) * segment.dim + part * TILE..][..TILE]);
                    let strips: &[Strip<E>] = cast_slice(segment.tile(page, part));
                    let strips = &strips[..TILE.min(segment.used - part * TILE)];
                    accumulate(s, strips, &x, vectors.clone(), &mut scores);
                }
                for vector in vectors {
                    for row in 0..T {
                        s.write(&mut out[row], page * TILE + vector * LANES, scores[vector][row]);
                    }
                }
            });
        }
    }

    /// Adds some vectors of one part of the values.
    #[inline(always)]
    fn add_values<S: Simd, E: Element, const T: usize>(
        &self,
        s: S,
        weights: &[[f32; SEGMENT]; T],
        keys: &Range<usize>,
        part: usize,
        vectors: Range<usize>,
        partials: &mut [f32],
    ) {
        let (segment, stride) = (self.segment, PartialSoftmax::len(self.segment.dim));
        let mut sums = [[s.zero(); T]; VECTORS];
        for page in pages_of(keys) {
            if vectors.start == 0 {
                self.prefetch(segment.next_pages[page], part);
            }
            let x = from_fn(|row| &weights[row][page * TILE..][..TILE]);
            let strips: &[Strip<E>] = cast_slice(segment.tile(page, segment.parts() + part));
            accumulate(s, &strips[..TILE.min(keys.end - page * TILE)], &x, vectors.clone(), &mut sums);
        }
        for row in 0..T {
            let out = &mut partials[row * stride + part * TILE..][..TILE];
            for vector in vectors.clone() {
                let total = s.add(s.read(out, vector * LANES), sums[vector][row]);
                s.write(out, vector * LANES, total);
            }
        }
    }
}
