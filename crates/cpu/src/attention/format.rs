//! The layout of a page of the KV cache.
//!
//! A page holds, for each KV head, its tiles of keys and then its tiles of values. A tile is 32 dimensions of
//! the page's 32 tokens. Keys are stored a dimension at a time and values a token at a time, so that both
//! scores and outputs come out along the lanes. In int8 a tile ends with a scale for each token.

use half::bf16;
use riffle_ops::{AttentionShape, KV_SCALE_GROUP, KvFormat, PAGE_TOKENS};

use crate::dense::{Element, Strip};
use crate::panel::PANEL;
use crate::simd::{LANES, Math, Simd};

/// The side of a tile.
pub const TILE: usize = PANEL;
const _: () = assert!(TILE == PAGE_TOKENS && TILE == KV_SCALE_GROUP);

pub trait Stored: Element {
    const SCALED: bool = false;
    const VALUES_BYTES: usize = TILE * TILE * size_of::<Self>();
    const TILE_BYTES: usize = Self::VALUES_BYTES + if Self::SCALED { TILE * size_of::<f32>() } else { 0 };

    /// One token's part of a tile, and its scale.
    fn encode<S: Simd>(s: S, values: &[f32; TILE]) -> ([Self; TILE], f32);

    #[inline(always)]
    fn strips(tile: &[u8]) -> &[Strip<Self>] {
        bytemuck::cast_slice(&tile[..Self::VALUES_BYTES])
    }

    #[inline(always)]
    fn scales<S: Simd>(s: S, tile: &[u8], vector: usize) -> S::Floats {
        s.read(bytemuck::cast_slice(&tile[Self::VALUES_BYTES..Self::TILE_BYTES]), vector * LANES)
    }
}

impl Stored for f32 {
    #[inline(always)]
    fn encode<S: Simd>(_: S, values: &[f32; TILE]) -> ([Self; TILE], f32) {
        (*values, 1.0)
    }
}

impl Stored for bf16 {
    #[inline(always)]
    fn encode<S: Simd>(_: S, values: &[f32; TILE]) -> ([Self; TILE], f32) {
        (values.map(bf16::from_f32), 1.0)
    }
}

impl Stored for i8 {
    const SCALED: bool = true;

    #[inline(always)]
    fn encode<S: Simd>(s: S, values: &[f32; TILE]) -> ([Self; TILE], f32) {
        let step = s.byte_step(values);
        let mut codes = [[0; LANES]; TILE / LANES];
        for (codes, values) in codes.iter_mut().zip(values.as_chunks().0) {
            *codes = s.to_i8(s.round(s.div(s.load(values), s.splat(step))));
        }
        (bytemuck::cast(codes), step)
    }
}

/// Evaluates `$body` with the type `$stored` standing for a format.
macro_rules! with_format {
    ($format:expr, $stored:ident => $body:expr) => {
        $crate::attention::format::with_format!($format, $stored => $body, Int8 i8, Bf16 half::bf16, F32 f32)
    };
    ($format:expr, $stored:ident => $body:expr, $($name:ident $type:ty),*) => {
        match $format {
            $(riffle_ops::KvFormat::$name => {
                type $stored = $type;
                $body
            })*
        }
    };
}

pub(super) use with_format;

pub fn page_bytes(shape: AttentionShape, format: KvFormat) -> usize {
    shape.kv_heads * 2 * shape.head_dim.div_ceil(TILE) * with_format!(format, E => E::TILE_BYTES)
}

/// For int8 keys, applies a Hadamard rotation to a padded query or key, which spreads outliers over their
/// scale group. Dot products are unchanged.
#[inline(always)]
pub fn hadamard_rotate<S: Simd>(s: S, format: KvFormat, head: &mut [f32]) {
    if format == KvFormat::Int8 {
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
pub fn store<S: Simd, E: Stored>(s: S, key_and_value: &[f32], token: usize, head: &mut [u8]) {
    let parts = key_and_value.as_chunks::<TILE>().0;
    for (index, (part, tile)) in parts.iter().zip(head.chunks_exact_mut(E::TILE_BYTES)).enumerate() {
        let (encoded, scale) = E::encode(s, part);
        let (values, scales) = tile.split_at_mut(E::VALUES_BYTES);
        let values: &mut [[E; TILE]] = bytemuck::cast_slice_mut(values);
        if index < parts.len() / 2 {
            values.iter_mut().zip(encoded).for_each(|(dimension, value)| dimension[token] = value);
        } else {
            values[token] = encoded;
        }
        if E::SCALED {
            bytemuck::cast_slice_mut(scales)[token] = scale;
        }
    }
}
