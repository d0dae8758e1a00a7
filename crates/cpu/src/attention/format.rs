//! The layout of a page of the KV cache.
//!
//! A page holds, for each KV head, its tiles of keys and then its tiles of values. A tile is 32 dimensions of
//! the page's 32 tokens. Keys have a token in each *lane*, and values a dimension, so that no sum is taken across
//! lanes. The other axis is the tile's *depth*.
//!
//! A float tile is `[depth, lane]`. A quantized one is `[line, lane, 4]`, where a line is four of the depth in the
//! order that [`Simd::short_operands`] needs, and ends with a step for each token. In int4, two lines share their
//! bytes, the earlier in the low nibbles.

use bytemuck::{cast, cast_slice, cast_slice_mut};
use half::bf16;
use riffle_ops::{AttentionShape, KV_SCALE_GROUP, KvFormat, PAGE_TOKENS, int4_step};

use crate::panel::PANEL;
use crate::simd::{LANES, LINE, Math, Simd};

/// The side of a tile.
pub const TILE: usize = PANEL;
const _: () = assert!(TILE == PAGE_TOKENS && TILE == KV_SCALE_GROUP);
pub const VECTORS: usize = TILE / LANES;
/// The lines of a quantized tile.
pub const LINES: usize = TILE / 4;

const INT8_CODES: usize = TILE * TILE;
const INT4_CODES: usize = TILE * TILE / 2;

#[inline(always)]
pub fn tile_bytes(format: KvFormat) -> usize {
    match format {
        KvFormat::F32 => TILE * TILE * size_of::<f32>(),
        KvFormat::Bf16 => TILE * TILE * size_of::<bf16>(),
        KvFormat::Int8 => INT8_CODES + TILE * size_of::<f32>(),
        KvFormat::Int4 => INT4_CODES + TILE * size_of::<bf16>(),
    }
}

pub fn page_bytes(shape: AttentionShape, format: KvFormat) -> usize {
    shape.kv_heads * 2 * shape.head_dim.div_ceil(TILE) * tile_bytes(format)
}

/// Two consecutive lines of a quantized tile as signed bytes, for one vector of lanes.
#[inline(always)]
pub fn line_pair<S: Simd>(s: S, format: KvFormat, tile: &[u8], pair: usize, vector: usize) -> [S::Ints; 2] {
    const SIGNED: [u8; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 0xf8, 0xf9, 0xfa, 0xfb, 0xfc, 0xfd, 0xfe, 0xff];
    let lines = tile.as_chunks::<LINE>().0.as_chunks::<VECTORS>().0;
    if format == KvFormat::Int8 {
        return [s.load_bytes(&lines[2 * pair][vector]), s.load_bytes(&lines[2 * pair + 1][vector])];
    }
    let (bytes, nibble) = (s.load_bytes(&lines[pair][vector]), s.splat_int(0x0f0f_0f0f));
    [s.look_up(&SIGNED, s.and(bytes, nibble)), s.look_up(&SIGNED, s.and(s.shift_right(bytes, 4), nibble))]
}

/// The steps of one vector of a quantized tile's tokens.
#[inline(always)]
pub fn steps<S: Simd>(s: S, format: KvFormat, tile: &[u8], vector: usize) -> S::Floats {
    match format {
        KvFormat::Int8 => s.load(&cast_slice(&tile[INT8_CODES..])[vector]),
        _ => s.load_bf16(&cast_slice(&tile[INT4_CODES..])[vector]),
    }
}

/// For quantized keys, applies a Hadamard rotation to a padded query or key, which spreads outliers over their
/// scale group. Dot products are unchanged.
#[inline(always)]
pub fn hadamard_rotate<S: Simd>(s: S, format: KvFormat, head: &mut [f32]) {
    if format.is_quantized() {
        for group in head.as_chunks_mut().0.as_chunks_mut::<{ TILE / LANES }>().0 {
            let [mut low, mut high] = [s.load(&group[0]), s.load(&group[1])];
            // A Hadamard transform whose five stages all have the same shape.
            for _ in 0..TILE.ilog2() {
                let mixed = s.interleave(s.to_bits(s.add(low, high)), s.to_bits(s.sub(low, high)));
                (low, high) = (s.bits_as_floats(mixed[0]), s.bits_as_floats(mixed[1]));
            }
            let scale = s.splat((TILE as f32).sqrt().recip());
            *group = [s.to_array(s.mul(low, scale)), s.to_array(s.mul(high, scale))];
        }
    }
}

/// Writes one token's key and value, padded to whole tiles, into its head's part of a page.
#[inline(always)]
pub fn store<S: Simd>(s: S, format: KvFormat, key_and_value: &[f32], token: usize, head: &mut [u8]) {
    let parts = key_and_value.as_chunks::<TILE>().0;
    for (index, (part, tile)) in parts.iter().zip(head.chunks_exact_mut(tile_bytes(format))).enumerate() {
        let is_key = index < parts.len() / 2;
        let places = (0..TILE).map(|dimension| if is_key { (dimension, token) } else { (token, dimension) });
        let byte =
            |line: usize, depth: usize, lane: usize| (line * TILE + lane) * 4 + [0, 2, 1, 3][depth % 4];
        match format {
            KvFormat::F32 => {
                let tile = cast_slice_mut(tile);
                places.zip(part).for_each(|((depth, lane), &value)| tile[depth * TILE + lane] = value);
            }
            KvFormat::Bf16 => {
                let tile = cast_slice_mut(tile);
                places
                    .zip(part)
                    .for_each(|((depth, lane), &value)| tile[depth * TILE + lane] = bf16::from_f32(value));
            }
            KvFormat::Int8 => {
                let step = s.byte_step(part);
                cast_slice_mut(&mut tile[INT8_CODES..])[token] = step;
                for ((depth, lane), code) in places.zip(codes(s, part, step)) {
                    tile[byte(depth / 4, depth, lane)] = code as u8;
                }
            }
            KvFormat::Int4 => {
                let [least, greatest] = [f32::min, f32::max].map(|pick| part.iter().copied().fold(0.0, pick));
                let step = int4_step(least, greatest);
                cast_slice_mut(&mut tile[INT4_CODES..])[token] = step;
                for ((depth, lane), code) in places.zip(codes(s, part, step.to_f32())) {
                    let (stored, shift) = (&mut tile[byte(depth / 8, depth, lane)], depth & 4);
                    *stored = *stored & 0xf0 >> shift | (code.min(7) as u8 & 0xf) << shift;
                }
            }
        }
    }
}

#[inline(always)]
fn codes<S: Simd>(s: S, values: &[f32; TILE], step: f32) -> [i8; TILE] {
    let mut codes = [[0; LANES]; VECTORS];
    for (codes, values) in codes.iter_mut().zip(values.as_chunks().0) {
        *codes = s.to_i8(s.round(s.div(s.load(values), s.splat(step))));
    }
    cast(codes)
}
