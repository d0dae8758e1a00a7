//! Types that store an index into a grid for every four or eight weights.
//!
//! Eight codes are handled at once, as the bytes of a `u64`. A stored group scale `s` means `2s + 1`.
//! Each comment lists a block's fields in byte order.

use super::{Block, field, grids, scale_at, u16_at, u32_at};

const EACH_BYTE: u64 = u64::MAX / 255;

/// In eighths: −1, 0 and 1, each plus an eighth. IQ1_M's next four are the same less an eighth.
pub(super) const IQ1_S_LEVELS: [i8; 16] = [-7, 1, 9, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
pub(super) const IQ1_M_LEVELS: [i8; 16] = [-7, 1, 9, 0, -9, -1, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0];
/// In the IQ2 and IQ3 levels, a code's top bit is its sign.
pub(super) const IQ2_LEVELS: [i8; 16] = [8, 25, 43, 0, -8, -25, -43, 0, 0, 0, 0, 0, 0, 0, 0, 0];
pub(super) const IQ3_XXS_LEVELS: [i8; 16] =
    [4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62];
pub(super) const IQ3_S_LEVELS: [i8; 16] = [1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15];

static IQ1: [u64; 2048] = expand(grids::IQ1, 8, 2);
static IQ2_XXS: [u64; 256] = expand(grids::IQ2_XXS, 8, 2);
static IQ2_XS: [u64; 512] = expand(grids::IQ2_XS, 8, 2);
static IQ2_S: [u64; 1024] = expand(grids::IQ2_S, 8, 2);
static IQ3_XXS: [u64; 256] = expand(grids::IQ3_XXS, 4, 3);
static IQ3_S: [u64; 512] = expand(grids::IQ3_S, 4, 3);

/// Bit `i` of the index becomes byte `i`.
static SPREAD: [u64; 256] = {
    let mut masks = [0; 256];
    let mut mask = 0;
    while mask < 256 {
        masks[mask] = mask as u16;
        mask += 1;
    }
    expand(masks, 8, 1)
};

/// Turns each of a point's `digits` fields of `width` bits into a byte.
const fn expand<const N: usize>(points: [u16; N], digits: usize, width: usize) -> [u64; N] {
    let mut table = [0; N];
    let mut i = 0;
    while i < N * digits {
        let (point, digit) = (i / digits, i % digits);
        table[point] |= ((points[point] as u64 >> (digit * width)) & ((1 << width) - 1)) << (8 * digit);
        i += 1;
    }
    table
}

/// Puts a sign above each magnitude of `width` bits.
#[inline(always)]
fn signed(magnitudes: u64, width: usize, signs: u8) -> u64 {
    magnitudes | SPREAD[usize::from(signs)] << width
}

/// Seven signs are stored; the eighth makes the count of negatives even.
#[inline(always)]
fn with_parity(stored: u32) -> u8 {
    let seven = (stored & 127) as u8;
    seven | (seven.count_ones() as u8) << 7
}

#[inline(always)]
fn odd(stored: u8) -> i8 {
    (2 * stored + 1) as i8
}

/// Hiding the value keeps the look-ups scalar. Bochs, which tests AVX-512, rejects some of the gathers that
/// they would become.
#[inline(always)]
fn put(out: &mut Block, octet: usize, codes: u64) {
    out.codes.as_chunks_mut().0[octet] = std::hint::black_box(codes).to_le_bytes();
}

#[inline(always)]
fn iq1_point(low: u8, high: u8) -> u64 {
    IQ1[usize::from(low) | usize::from(high & 7) << 8]
}

/// scale, low index bytes\[32], a word a group: four 3-bit index tops, a 3-bit scale, the shift's sign
///
/// A group that is shifted down is the negative of its mirror image shifted up, so three levels do.
#[inline(always)]
pub(super) fn iq1_s(bytes: &[u8], out: &mut Block) {
    out.scale = scale_at(bytes, 0);
    for g in 0..8 {
        let word = u16_at(bytes, 34 + 2 * g);
        let (scale, down) = (odd((word >> 12) as u8 & 7), word >> 15 == 1);
        out.scales[g] = if down { -scale } else { scale };
        for i in 0..4 {
            let point = iq1_point(bytes[2 + 4 * g + i], (word >> (3 * i)) as u8);
            put(out, 4 * g + i, if down { 2 * EACH_BYTE - point } else { point });
        }
    }
}

/// low index bytes\[32], a nibble an octet (index top, the shift's sign)\[16], then four words: four
/// 3-bit scales and a quarter of the block's scale
#[inline(always)]
pub(super) fn iq1_m(bytes: &[u8], out: &mut Block) {
    for (octet, &low) in bytes[..32].iter().enumerate() {
        let nibble = field(&bytes[32..48], 4, octet);
        put(out, octet, iq1_point(low, nibble) | (u64::from(nibble >> 3) * 4 * EACH_BYTE));
    }
    out.scale = 0;
    for quarter in 0..4 {
        let word = u16_at(bytes, 48 + 2 * quarter);
        out.scale |= u32::from(word >> 12) << (4 * quarter);
        for i in 0..4 {
            out.scales[4 * quarter + i] = odd((word >> (3 * i)) as u8 & 7);
        }
    }
}

/// scale, then for each group: indices\[4], and 32 bits of four 7-bit signs and a scale
#[inline(always)]
pub(super) fn iq2_xxs(bytes: &[u8], out: &mut Block) {
    out.scale = scale_at(bytes, 0);
    for (g, group) in bytes[2..66].as_chunks::<8>().0.iter().enumerate() {
        let word = u32_at(group, 4);
        out.scales[g] = odd((word >> 28) as u8);
        for (i, &index) in group[..4].iter().enumerate() {
            put(out, 4 * g + i, signed(IQ2_XXS[usize::from(index)], 2, with_parity(word >> (7 * i))));
        }
    }
}

#[inline(always)]
fn nibble_scales(bytes: &[u8], out: &mut Block) {
    for g in 0..2 * bytes.len() {
        out.scales[g] = odd(field(bytes, 4, g));
    }
}

/// scale, a word an octet (9-bit index, 7 signs)\[64], scale nibbles\[8]
#[inline(always)]
pub(super) fn iq2_xs(bytes: &[u8], out: &mut Block) {
    out.scale = scale_at(bytes, 0);
    for octet in 0..32 {
        let word = u16_at(bytes, 2 + 2 * octet);
        put(out, octet, signed(IQ2_XS[usize::from(word & 511)], 2, with_parity((word >> 9).into())));
    }
    nibble_scales(&bytes[66..74], out);
}

/// scale, low index bytes\[32], signs\[32], 2-bit index tops\[8], scale nibbles\[8]
#[inline(always)]
pub(super) fn iq2_s(bytes: &[u8], out: &mut Block) {
    out.scale = scale_at(bytes, 0);
    for octet in 0..32 {
        let index = usize::from(bytes[2 + octet]) | usize::from(field(&bytes[66..74], 2, octet)) << 8;
        put(out, octet, signed(IQ2_S[index], 2, bytes[34 + octet]));
    }
    nibble_scales(&bytes[74..82], out);
}

/// scale, indices\[64], then for each group 32 bits of four 7-bit signs and a scale
#[inline(always)]
pub(super) fn iq3_xxs(bytes: &[u8], out: &mut Block) {
    out.scale = scale_at(bytes, 0);
    for g in 0..8 {
        let word = u32_at(bytes, 66 + 4 * g);
        out.scales[g] = odd((word >> 28) as u8);
        for i in 0..4 {
            let at = 2 + 8 * g + 2 * i;
            let codes = IQ3_XXS[usize::from(bytes[at])] | IQ3_XXS[usize::from(bytes[at + 1])] << 32;
            put(out, 4 * g + i, signed(codes, 3, with_parity(word >> (7 * i))));
        }
    }
}

/// scale, low index bytes\[64], index tops\[8], signs\[32], scale nibbles\[4]
#[inline(always)]
pub(super) fn iq3_s(bytes: &[u8], out: &mut Block) {
    out.scale = scale_at(bytes, 0);
    for octet in 0..32 {
        let tops = usize::from(field(&bytes[66..74], 2, octet));
        let first = IQ3_S[usize::from(bytes[2 + 2 * octet]) | (tops & 1) << 8];
        let second = IQ3_S[usize::from(bytes[3 + 2 * octet]) | (tops >> 1) << 8];
        put(out, octet, signed(first | second << 32, 3, bytes[74 + octet]));
    }
    nibble_scales(&bytes[106..110], out);
}
