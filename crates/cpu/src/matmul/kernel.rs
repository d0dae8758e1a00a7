//! One panel of weights times a few rows.
//!
//! Every output is summed in the same order whatever the tile's size: exactly within a group, then
//! group after group within a block, then block after block. Only the unpacking varies with the type.

use std::slice::from_raw_parts;
use std::sync::atomic::{Ordering, compiler_fence};

use riffle_formats::DType;

use super::activations::Record;
use super::layout::{Layout, PANEL, SPAN, UNIT, with_dtype};
use super::pack::EACH_BYTE;
use crate::dense::{Element, Strip, Sums, accumulate};
use crate::simd::{LANES, LINE, Math, Simd, prefetch, unroll, with_rows};

const VECTORS: usize = PANEL / LANES;

#[derive(Clone, Copy)]
pub struct Tile {
    /// `columns` columns of a packed panel.
    pub weights: *const u8,
    pub columns: usize,
    /// The first row's record in the first span, and the floats from one span to the next.
    pub x: *const f32,
    pub span_stride: usize,
    /// The first row's panel of outputs, and the floats from one row to the next.
    pub out: *mut f32,
    pub out_stride: usize,
    /// Add to the outputs instead of replacing them.
    pub add: bool,
    /// Memory to ask for while working, and how far to move on in it for each line of weights.
    pub ahead: *const u8,
    pub ahead_step: usize,
}

/// # Safety
/// The tile's pointers must be valid for `rows` rows as its fields describe, the weights packed from
/// `dtype`, the activations in its form, and the outputs in use by nothing else.
#[inline(always)]
pub unsafe fn multiply<S: Simd>(s: S, dtype: DType, rows: usize, tile: &Tile) {
    // SAFETY: the caller's promise.
    unsafe {
        with_dtype!(
            dtype,
            ID => with_rows!(S, rows, T => quantized::<S, { representative(ID) }, T>(s, tile)),
            E => with_rows!(S, rows, T => floats::<S, E, T>(s, tile))
        )
    }
}

/// Types that differ only in their files share a kernel.
const fn representative(id: u32) -> u32 {
    use DType::*;
    match Layout::of_id(id).dtype {
        IQ1_S | IQ3_XXS => IQ2_XXS as u32,
        IQ1_M | IQ2_S => IQ2_XS as u32,
        TQ1_0 => TQ2_0 as u32,
        _ => id,
    }
}

impl Tile {
    #[inline(always)]
    unsafe fn first_sums<S: Simd, const T: usize>(&self, s: S) -> Sums<S, T> {
        let mut sums = [[s.zero(); T]; VECTORS];
        if self.add {
            for vector in 0..VECTORS {
                for row in 0..T {
                    // SAFETY: within the tile's outputs.
                    sums[vector][row] = s.load(unsafe { &*self.output(vector, row) });
                }
            }
        }
        sums
    }

    #[inline(always)]
    unsafe fn store<S: Simd, const T: usize>(&self, s: S, sums: &Sums<S, T>) {
        for vector in 0..VECTORS {
            for row in 0..T {
                // SAFETY: within the tile's outputs.
                unsafe { *self.output(vector, row) = s.to_array(sums[vector][row]) };
            }
        }
    }

    #[inline(always)]
    fn output(&self, vector: usize, row: usize) -> *mut [f32; LANES] {
        self.out.wrapping_add(row * self.out_stride + vector * LANES).cast()
    }

    #[inline(always)]
    fn look_ahead(&mut self, lines: usize) {
        for _ in 0..lines {
            prefetch(self.ahead);
            self.ahead = self.ahead.wrapping_add(self.ahead_step);
        }
    }
}

unsafe fn floats<S: Simd, E: Element, const T: usize>(s: S, tile: &Tile) {
    /// Columns between two bursts of prefetches.
    const RUN: usize = 16;
    // SAFETY: every access is within the tile, as `multiply`'s caller promises.
    s.vectorize(
        #[inline(always)]
        || unsafe {
            let mut tile = *tile;
            let mut sums = tile.first_sums::<S, T>(s);
            let strips = from_raw_parts(tile.weights.cast::<Strip<E>>(), tile.columns);
            for (index, strips) in strips.chunks(RUN).enumerate() {
                tile.look_ahead(RUN * size_of::<Strip<E>>() / LINE);
                let first = tile.x.add(index * RUN / SPAN * tile.span_stride + index * RUN % SPAN);
                let mut x = [&[][..]; T];
                for row in 0..T {
                    x[row] = from_raw_parts(first.add(row * SPAN), strips.len());
                }
                accumulate(s, strips, &x, &mut sums);
            }
            tile.store(s, &sums);
        },
    );
}

unsafe fn quantized<S: Simd, const ID: u32, const T: usize>(s: S, tile: &Tile) {
    // SAFETY: every access is within the tile, as `multiply`'s caller promises.
    s.vectorize(
        #[inline(always)]
        || unsafe {
            let (layout, mut tile) = (const { Layout::of_id(ID) }, *tile);
            let mut totals = tile.first_sums::<S, T>(s);
            for index in 0..tile.columns / layout.block {
                let (span, within) = (index * layout.block / SPAN, index % (SPAN / layout.block));
                let block = Block::<S, ID, T> {
                    s,
                    bytes: tile.weights.add(index * layout.block_bytes()),
                    x: &*tile.x.add(span * tile.span_stride).cast(),
                    within,
                };
                let mut sums = [[s.zero(); T]; VECTORS];
                tile.look_ahead(layout.planes_at(0, 0) / LINE);
                for unit in 0..layout.block / UNIT {
                    tile.look_ahead(VECTORS * (layout.planes[0] + layout.planes[1]));
                    unroll!(turn < VECTORS / S::TILE_VECTORS, {
                        unroll!(part < UNIT / Layout::of_id(ID).group, {
                            block.add_group(unit, part, turn * S::TILE_VECTORS, &mut sums);
                        });
                    });
                }
                for vector in 0..VECTORS {
                    for row in 0..T {
                        let step = s.splat(block.x[row].steps[within]);
                        totals[vector][row] = s.mul_add(sums[vector][row], step, totals[vector][row]);
                    }
                }
            }
            tile.store(s, &totals);
        },
    );
}

/// The low nibbles, then the high ones.
const fn nibbles(table: [u8; 16]) -> [[u8; 16]; 2] {
    let bytes = u128::from_ne_bytes(table);
    let mask = u128::from_ne_bytes([15; 16]);
    [(bytes & mask).to_ne_bytes(), (bytes >> 4 & mask).to_ne_bytes()]
}

/// A packed block, with the span of activations that it meets. Its methods read `bytes` unchecked.
struct Block<'a, S, const ID: u32, const T: usize> {
    s: S,
    bytes: *const u8,
    x: &'a [Record; T],
    /// Which block of the span this is.
    within: usize,
}

impl<S: Simd, const ID: u32, const T: usize> Block<'_, S, ID, T> {
    const LAYOUT: Layout = Layout::of_id(ID);
    /// Lines of codes in a group.
    const LINES: usize = Self::LAYOUT.group / 4;
    /// Two products of whole bytes overflow 16 bits, so a narrow dot takes them a nibble at a time.
    const PASSES: usize = if !S::WIDE_DOT && Self::LAYOUT.level_bits == 8 { 2 } else { 1 };
    /// Lines that a narrow dot can add up without overflow.
    const RUN: usize = i16::MAX as usize / (2 * 127 * ((1 << (Self::LAYOUT.level_bits / Self::PASSES)) - 1));
    /// The table of levels, for each pass.
    const TABLES: Option<[[u8; 16]; 2]> = match Self::LAYOUT.table {
        Some(table) if Self::PASSES == 2 => Some(nibbles(table)),
        Some(table) => Some([table; 2]),
        None => None,
    };

    #[inline(always)]
    unsafe fn field<F>(&self, at: usize) -> &F {
        // SAFETY: callers pass offsets that the layout gives for a field of this type.
        unsafe { &*self.bytes.add(at).cast() }
    }

    /// Adds one group's products for `S::TILE_VECTORS` vectors of rows, starting at vector `first`.
    #[inline(always)]
    unsafe fn add_group(&self, unit: usize, part: usize, first: usize, sums: &mut Sums<S, T>) {
        let (s, layout) = (self.s, Self::LAYOUT);
        let group = unit * (UNIT / layout.group) + part;
        let in_span = self.within * layout.groups() + group;
        // SAFETY: the group is one of this block's.
        unsafe {
            let dots = self.dots(unit, part, in_span, first);
            for vector in first..first + S::TILE_VECTORS {
                let scale = self.field(2 * LANES * vector);
                let mut step = if layout.bf16_scale { s.load_bf16(scale) } else { s.load_f16(scale) };
                if layout.has_scales {
                    step = s.mul(step, s.load_i8(self.field(layout.scales_at(group) + LANES * vector)));
                }
                for row in 0..T {
                    sums[vector][row] = s.mul_add(s.to_floats(dots[vector][row]), step, sums[vector][row]);
                }
                if const { Self::LAYOUT.has_mins } {
                    let mut min = s.load_f16(self.field(layout.min_scale_at() + 2 * LANES * vector));
                    if layout.has_scales {
                        min = s.mul(min, s.load_i8(self.field(layout.mins_at(group) + LANES * vector)));
                    }
                    for row in 0..T {
                        let negated_sum = f32::from_bits(self.x[row].corrections[in_span] as u32);
                        sums[vector][row] = s.mul_add(min, s.splat(negated_sum), sums[vector][row]);
                    }
                }
            }
        }
    }

    /// The exact products of a group's true levels and activations.
    #[inline(always)]
    unsafe fn dots(&self, unit: usize, part: usize, in_span: usize, first: usize) -> [[S::Ints; T]; VECTORS] {
        let (s, vectors) = (self.s, first..first + S::TILE_VECTORS);
        let mut dots = [[s.splat_int(0); T]; VECTORS];
        let mut narrow = dots;
        if const { Self::LAYOUT.offset != 0 } {
            for row in 0..T {
                for vector in vectors.clone() {
                    dots[vector][row] = s.splat_int(self.x[row].corrections[in_span]);
                }
            }
        }
        unroll!(pass < Self::PASSES, {
            if const { S::TILE_VECTORS == 1 && Self::LAYOUT.level_bits == 8 } {
                // Loading the activations again is cheaper than the spills of keeping them.
                compiler_fence(Ordering::SeqCst);
            }
            unroll!(line < Self::LINES, {
                let mut levels = [s.splat_int(0); VECTORS];
                for vector in vectors.clone() {
                    // SAFETY: the line is one of this block's.
                    levels[vector] = unsafe { self.levels(unit, vector, part * Self::LINES + line, pass) };
                }
                let sums = if S::WIDE_DOT { &mut dots } else { &mut narrow };
                for row in 0..T {
                    let words: &[i32; SPAN / 4] = bytemuck::cast_ref(&self.x[row].codes);
                    let x = s.splat_int(words[in_span * Self::LINES + line]);
                    for vector in vectors.clone() {
                        sums[vector][row] = s.dot(sums[vector][row], levels[vector], x);
                    }
                }
                if const { !S::WIDE_DOT } && ((line + 1).is_multiple_of(Self::RUN) || line + 1 == Self::LINES)
                {
                    for row in 0..T {
                        let wide = s.widen(narrow[first][row], if pass == 0 { 1 } else { 16 });
                        (dots[first][row], narrow[first][row]) =
                            (s.add_ints(dots[first][row], wide), s.splat_int(0));
                    }
                }
            });
        });
        dots
    }

    #[inline(always)]
    unsafe fn levels(&self, unit: usize, vector: usize, line: usize, pass: usize) -> S::Ints {
        let (s, layout) = (self.s, Self::LAYOUT);
        let ([low, high], planes) = (layout.planes, layout.planes_at(unit, vector));
        let (at, bit) = layout.locate(0, line);
        // SAFETY: the layout puts this line's low plane there.
        let mut codes =
            self.bits(s.shift_right(s.load_bytes(unsafe { self.field(planes + at) }), bit), low, 0);
        if const { Self::LAYOUT.planes[1] > 0 } {
            let (at, bit) = layout.locate(1, line);
            // SAFETY: and its high plane there.
            let plane = s.load_bytes(unsafe { self.field(planes + at) });
            let moved =
                if bit < low { s.shift_left(plane, low - bit) } else { s.shift_right(plane, bit - low) };
            codes = s.or(codes, self.bits(moved, high, low));
        }
        match &Self::TABLES {
            Some(tables) => s.look_up(&tables[pass], codes),
            None if Self::PASSES == 2 => self.bits(s.shift_right(codes, 4 * pass), 4, 0),
            None => codes,
        }
    }

    /// Keeps `width` bits of every byte, from bit `from` up.
    #[inline(always)]
    fn bits(&self, bytes: S::Ints, width: usize, from: usize) -> S::Ints {
        self.s.and(bytes, self.s.splat_int(((EACH_BYTE * ((1 << width) - 1)) << from) as i32))
    }
}
