//! Attention over a segment of quantized keys and values, with integer products.
//!
//! A query is rounded to 16 bits, and so are its weights for a segment, after each value's step has been folded into
//! them. That is a hundred times finer than the keys and values, so the cache's own rounding is the only loss.
//! Eight bits would double the error in the scores, and drop the many small weights of a long context.
//!
//! Stored tiles are expanded into L1 once for all the queries: a page of keys, or one part of every page's values.

use std::array::from_fn;
use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::format::{LINES, TILE, VECTORS, line_pair, steps, tile_bytes};
use super::segment::{SEGMENT, SEGMENT_PAGES, Segment, even_parts, pages_of};
use super::softmax::{PartialSoftmax, softmax};
use crate::simd::{LANES, LINE, MOST_TILE_ROWS, Math, SHORT_PEAK, Simd, prefetch, unroll, with_rows};

/// One query's multipliers for a tile, as `[line][pass]`.
type Multipliers = [[i32; 2]; LINES];
/// Integer sums, as `[vector][query]`, for the `S::TILE_VECTORS` vectors of lanes that are taken at a time.
type Dots<S, const T: usize> = [[<S as Simd>::Ints; T]; VECTORS];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ExpandedTile {
    /// `[pass][line][vector]`
    operands: [[[[u8; LINE]; VECTORS]; LINES]; 2],
    /// For each token. Those that no query attends to have 0.
    steps: [[f32; LANES]; VECTORS],
}

/// One query's scores for the segment, and later its weights.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Weights {
    of_keys: [[[f32; LANES]; VECTORS]; SEGMENT_PAGES],
    /// What one unit of a rounded weight stands for.
    step: f32,
    padding: [f32; LANES - 1],
}

/// The scratch memory that [`attend`] needs, in floats.
pub fn scratch_len(dim: usize, queries: usize) -> usize {
    (SEGMENT_PAGES.max(dim / TILE) * size_of::<ExpandedTile>() + queries * size_of::<Weights>())
        / size_of::<f32>()
}

/// Replaces a query with its multipliers, followed by their step.
#[inline(always)]
pub fn round_query<S: Simd>(s: S, query: &mut [f32]) {
    let (step, vectors) = (s.peak(query) / SHORT_PEAK, query.len() / LANES);
    for vector in 0..vectors {
        let words = s.to_shorts(s.round(s.mul(s.read(query, vector * LANES), s.splat(step.recip()))));
        cast_slice_mut(query)[vector] = words;
    }
    query[query.len() / 2] = step;
}

/// Folds the segment into each query's partial softmax.
pub fn attend<S: Simd>(s: S, segment: &Segment, partials: &mut [f32], scratch: &mut [f32]) {
    let queries = segment.query_count();
    let (keys, mut multipliers) =
        (&segment.keys_of(0..queries), [[[[0; 2]; LINES]; MOST_TILE_ROWS]; SEGMENT_PAGES]);
    let (expanded, weights) =
        scratch[..scratch_len(segment.dim, queries)].split_at_mut(scratch_len(segment.dim, 0));
    let (expanded, weights): (&mut [ExpandedTile], &mut [Weights]) =
        (cast_slice_mut(expanded), cast_slice_mut(weights));
    let (tiles, len) = (even_parts(queries, S::TILE_ROWS), PartialSoftmax::len(segment.dim));
    let ahead = |index| Ahead::share(segment, index, tiles.len());

    for page in pages_of(keys) {
        let expanded = &mut expanded[..segment.parts()];
        for (part, out) in expanded.iter_mut().enumerate() {
            expand(s, segment, keys, page, part, out);
        }
        for (index, queries) in tiles.clone().enumerate() {
            let x = &segment.queries[queries.start * segment.dim..];
            let piece = Piece { segment, keys, expanded, ahead: ahead(index) };
            with_rows!(S, queries.len(), T => piece.score::<S, T>(s, page, x, &mut weights[queries]));
        }
    }
    weigh(s, segment, keys, weights, partials);
    for part in 0..segment.parts() {
        for page in pages_of(keys) {
            expand(s, segment, keys, page, segment.parts() + part, &mut expanded[page]);
        }
        for (index, queries) in tiles.clone().enumerate() {
            let out = &mut partials[queries.start * len..];
            let piece = Piece { segment, keys, expanded, ahead: ahead(index) };
            with_rows!(S, queries.len(), T => piece.add_values::<S, T>(s, part, &weights[queries], &mut multipliers, out));
        }
    }
}

fn expand<S: Simd>(
    s: S,
    segment: &Segment,
    keys: &Range<usize>,
    page: usize,
    index: usize,
    out: &mut ExpandedTile,
) {
    s.vectorize(
        #[inline(always)]
        || {
            let (format, tile) = (segment.format, segment.tile(page, index));
            for pair in 0..LINES / 2 {
                for vector in 0..VECTORS {
                    let lines = line_pair(s, format, tile, pair, vector);
                    for line in 0..2 {
                        let operands = s.short_operands(lines[line]);
                        for pass in 0..2 {
                            out.operands[pass][2 * pair + line][vector] = s.to_bytes(operands[pass]);
                        }
                    }
                }
            }
            out.steps = steps_in_use(s, segment, keys, page, index);
        },
    );
}

#[inline(always)]
fn steps_in_use<S: Simd>(
    s: S,
    segment: &Segment,
    keys: &Range<usize>,
    page: usize,
    index: usize,
) -> [[f32; LANES]; VECTORS] {
    let mut out = [[0.0; LANES]; VECTORS];
    for vector in 0..VECTORS {
        out[vector] = s.to_array(steps(s, segment.format, segment.tile(page, index), vector));
    }
    if keys.start > page * TILE || keys.end < (page + 1) * TILE {
        let unused = (page * TILE..).zip(out.as_flattened_mut()).filter(|(key, _)| !keys.contains(key));
        unused.for_each(|(_, step)| *step = 0.0);
    }
    out
}

/// Turns scores into weights, scaled so that no weight times a step of its value passes [`SHORT_PEAK`].
fn weigh<S: Simd>(
    s: S,
    segment: &Segment,
    keys: &Range<usize>,
    weights: &mut [Weights],
    partials: &mut [f32],
) {
    s.vectorize(
        #[inline(always)]
        || {
            let pages = pages_of(keys);
            let mut largest_steps = [[[0.0; LANES]; VECTORS]; SEGMENT_PAGES];
            for page in pages.clone() {
                for part in 0..segment.parts() {
                    let steps = steps_in_use(s, segment, keys, page, segment.parts() + part);
                    for (largest, steps) in largest_steps[page].iter_mut().zip(&steps) {
                        *largest = s.to_array(s.max(s.load(largest), s.abs(s.load(steps))));
                    }
                }
            }
            let partials = partials.chunks_exact_mut(PartialSoftmax::len(segment.dim));
            for (query, (weights, partial)) in weights.iter_mut().zip(partials).enumerate() {
                let of_keys = weights.of_keys[..pages.end].as_flattened_mut();
                softmax(s, of_keys.as_flattened_mut(), &(segment.visible)(query), partial);
                // Any less would make the inverse of the step infinite.
                let mut peaks = s.splat(1e-33);
                for (weights, steps) in of_keys.iter().zip(largest_steps.as_flattened()) {
                    peaks = s.max(peaks, s.mul(s.load(weights), s.load(steps)));
                }
                weights.step = s.max_lane(peaks) / SHORT_PEAK;
                let inverse = s.splat(weights.step.recip());
                for weights in of_keys {
                    *weights = s.to_array(s.mul(s.load(weights), inverse));
                }
            }
        },
    );
}

/// The quarters of a stored tile that one tile of queries prefetches while it multiplies another.
#[derive(Clone, Copy)]
struct Ahead {
    /// A bit for each.
    quarters: u8,
    quarter_bytes: usize,
}

impl Ahead {
    /// The cache lines that cover a quarter in int8.
    const LINES: usize = 5;

    fn share(segment: &Segment, share: usize, shares: usize) -> Self {
        let quarters = (share..4).step_by(shares).map(|quarter| 1 << quarter).sum();
        Self { quarters, quarter_bytes: tile_bytes(segment.format) / 4 }
    }

    #[inline(always)]
    fn prefetch(self, tile: *const u8, quarter: usize) {
        if self.quarters >> quarter & 1 == 1 {
            for line in 0..Self::LINES {
                prefetch(tile.wrapping_add(quarter * self.quarter_bytes + line * LINE));
            }
        }
    }
}

/// Expanded tiles, as one tile of queries meets them.
struct Piece<'a> {
    segment: &'a Segment<'a>,
    keys: &'a Range<usize>,
    expanded: &'a [ExpandedTile],
    ahead: Ahead,
}

impl Piece<'_> {
    /// The piece is the keys of one page.
    fn score<S: Simd, const T: usize>(&self, s: S, page: usize, queries: &[f32], out: &mut [Weights]) {
        s.vectorize(
            #[inline(always)]
            || {
                let (segment, dim, ahead) = (self.segment, self.segment.dim, self.ahead);
                let multipliers: [&[Multipliers]; T] =
                    from_fn(|row| &cast_slice(&queries[row * dim..][..dim])[..self.expanded.len()]);
                let (values, stride) = (segment.tile(page, segment.parts()).as_ptr(), tile_bytes(segment.format));
                // The scores are summed in memory, since the registers are full.
                let out = &mut out[..T];
                out.iter_mut().for_each(|out| out.of_keys[page] = Zeroable::zeroed());
                for (part, tile) in self.expanded.iter().enumerate() {
                    let x = multipliers.map(|multipliers| &multipliers[part]);
                    let product = Product { s, tile, x, later: values.wrapping_add(part * stride), ahead };
                    unroll!(turn < VECTORS / S::TILE_VECTORS, at most 2, {
                        let (first, mut dots) = (turn * S::TILE_VECTORS, [[s.splat_int(0); T]; VECTORS]);
                        product.add_pass(first, 0, &mut dots);
                        between_passes(s, &mut dots);
                        product.add_pass(first, 1, &mut dots);
                        for vector in 0..S::TILE_VECTORS {
                            let steps = s.load(&tile.steps[first + vector]);
                            for row in 0..T {
                                let scores = &mut out[row].of_keys[page][first + vector];
                                *scores = s.to_array(s.mul_add(s.to_floats(dots[vector][row]), steps, s.load(scores)));
                            }
                        }
                    });
                }
                for row in 0..T {
                    let step = s.splat(queries[row * dim + dim / 2]);
                    for scores in &mut out[row].of_keys[page] {
                        *scores = s.to_array(s.mul(s.load(scores), step));
                    }
                }
            },
        );
    }

    /// The piece is one part of the values of every page.
    fn add_values<S: Simd, const T: usize>(
        &self,
        s: S,
        part: usize,
        weights: &[Weights],
        multipliers: &mut [[Multipliers; MOST_TILE_ROWS]; SEGMENT_PAGES],
        partials: &mut [f32],
    ) {
        const { assert!(SEGMENT as f32 * 128.0 * SHORT_PEAK < i32::MAX as f32) };
        s.vectorize(
            #[inline(always)]
            || {
                let (segment, weights, ahead) = (self.segment, &weights[..T], self.ahead);
                let (pages, stride) = (pages_of(self.keys), PartialSoftmax::len(segment.dim));
                let expanded = &self.expanded[..SEGMENT_PAGES];
                let (pages, offset) = (pages.start..pages.end.min(SEGMENT_PAGES), part * tile_bytes(segment.format));
                for page in pages.clone() {
                    for vector in 0..VECTORS {
                        let steps = s.load(&expanded[page].steps[vector]);
                        for row in 0..T {
                            let scaled = s.mul(s.load(&weights[row].of_keys[page][vector]), steps);
                            cast_slice_mut(&mut multipliers[page][row])[vector] = s.to_shorts(s.round(scaled));
                        }
                    }
                }
                unroll!(turn < VECTORS / S::TILE_VECTORS, at most 2, {
                    let (first, mut dots) = (turn * S::TILE_VECTORS, [[s.splat_int(0); T]; VECTORS]);
                    unroll!(pass < 2, at most 2, {
                        between_passes(s, &mut dots);
                        for page in pages.clone() {
                            let x = from_fn(|row| &multipliers[page][row]);
                            let later = segment.next_pages[page].as_ptr().wrapping_add(offset);
                            Product { s, tile: &expanded[page], x, later, ahead }.add_pass(first, pass, &mut dots);
                        }
                    });
                    for row in 0..T {
                        let out = partials[row * stride + part * TILE..][..TILE].as_chunks_mut().0;
                        for vector in 0..S::TILE_VECTORS {
                            let (sum, out) = (s.to_floats(dots[vector][row]), &mut out[first + vector]);
                            *out = s.to_array(s.mul_add(sum, s.splat(weights[row].step), s.load(out)));
                        }
                    }
                });
            },
        );
    }
}

/// One tile times `T` queries.
struct Product<'a, S: Simd, const T: usize> {
    s: S,
    tile: &'a ExpandedTile,
    x: [&'a Multipliers; T],
    /// The stored tile to prefetch.
    later: *const u8,
    ahead: Ahead,
}

impl<S: Simd, const T: usize> Product<'_, S, T> {
    /// Adds one pass for `S::TILE_VECTORS` vectors of lanes, starting at vector `first`.
    #[inline(always)]
    fn add_pass(&self, first: usize, pass: usize, dots: &mut Dots<S, T>) {
        let s = self.s;
        for vector in first..first + S::TILE_VECTORS {
            self.ahead.prefetch(self.later, 2 * vector + pass);
        }
        // Reloading the multipliers is cheaper than the spills of keeping them for the next vector.
        compiler_fence(Ordering::SeqCst);
        unroll!(line < LINES, {
            let mut operands = [s.splat_int(0); VECTORS];
            for vector in 0..S::TILE_VECTORS {
                operands[vector] = s.load_bytes(&self.tile.operands[pass][line][first + vector]);
            }
            for row in 0..T {
                for vector in 0..S::TILE_VECTORS {
                    dots[vector][row] =
                        s.dot_shorts(dots[vector][row], operands[vector], self.x[row][line][pass]);
                }
            }
        });
    }
}

#[inline(always)]
fn between_passes<S: Simd, const T: usize>(s: S, dots: &mut Dots<S, T>) {
    if const { S::DOT.is_signed() } {
        for dots in dots[..S::TILE_VECTORS].as_flattened_mut() {
            *dots = s.shift_left(*dots, 8);
        }
    }
}
