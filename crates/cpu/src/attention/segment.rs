//! The keys that a kernel takes at a time.

use std::ops::Range;

use riffle_ops::KvFormat;

use super::format::{TILE, tile_bytes};

/// Keys that are scored together. Segments start at fixed positions, so results never depend on a step.
pub const SEGMENT: usize = 256;
pub const SEGMENT_PAGES: usize = SEGMENT / TILE;

/// One KV head's part of a segment, and the queries that attend to it.
pub struct Segment<'a> {
    pub format: KvFormat,
    pub pages: [&'a [u8]; SEGMENT_PAGES],
    /// The pages of the next segment, to prefetch.
    pub next_pages: [&'a [u8]; SEGMENT_PAGES],
    /// Padded to whole tiles.
    pub dim: usize,
    /// How many dimensions of a float format hold data. The rest are zeros.
    pub used: usize,
    /// `[query, dim]`, already scaled, and in the form that the format's kernel reads.
    pub queries: &'a [f32],
    /// The keys that a query attends to. Neither end of its range comes before that of the previous query's.
    pub visible: &'a dyn Fn(usize) -> Range<usize>,
}

#[inline(always)]
pub fn pages_of(keys: &Range<usize>) -> Range<usize> {
    keys.start / TILE..keys.end.div_ceil(TILE)
}

impl<'a> Segment<'a> {
    #[inline(always)]
    pub fn query_count(&self) -> usize {
        self.queries.len() / self.dim
    }

    /// The keys that any of these queries attends to. Around them the pages hold other sequences' leftovers, which
    /// need not be finite.
    #[inline(always)]
    pub fn keys_of(&self, queries: Range<usize>) -> Range<usize> {
        (self.visible)(queries.start).start..(self.visible)(queries.end - 1).end
    }

    /// The tiles of a key, or of a value.
    #[inline(always)]
    pub fn parts(&self) -> usize {
        self.dim / TILE
    }

    #[inline(always)]
    pub fn tile(&self, page: usize, index: usize) -> &'a [u8] {
        &self.pages[page][index * tile_bytes(self.format)..][..tile_bytes(self.format)]
    }
}

/// Cuts `0..len` into as few parts of at most `most` as will do, all of about one size.
#[inline(always)]
pub fn even_parts(len: usize, most: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let size = len.div_ceil(len.div_ceil(most));
    (0..len).step_by(size).map(move |first| first..len.min(first + size))
}
