//! Types that store each weight's code by itself. Each comment lists a block's fields in byte order.

use super::{Block, field, halved_power, scale_at};

const F16_SIGN: u32 = 0x8000;

/// Unpacks the usual bit plane: in each run of `RUN` bytes, the lowest `WIDTH` bits of every byte
/// belong to `RUN` consecutive weights, the next bits to the following ones, and so on.
/// The bits land at bit `at` of the codes; a plane at 0 comes first and clears the rest.
#[inline(always)]
fn plane<const WIDTH: usize, const RUN: usize>(bytes: &[u8], at: usize, codes: &mut [u8]) {
    let codes = codes.as_chunks_mut::<RUN>().0;
    for (run, &bytes) in bytes.as_chunks::<RUN>().0.iter().enumerate() {
        for layer in 0..8 / WIDTH {
            let target = &mut codes[run * (8 / WIDTH) + layer];
            let mut merged = if at == 0 { [0; RUN] } else { *target };
            for i in 0..RUN {
                merged[i] |= ((bytes[i] >> (layer * WIDTH)) & ((1 << WIDTH) - 1)) << at;
            }
            *target = merged;
        }
    }
}

#[inline(always)]
fn fifth_bits(bytes: &[u8], out: &mut Block) {
    for (j, code) in out.codes[..32].iter_mut().enumerate() {
        *code |= field(bytes, 1, j) << 4;
    }
}

/// scale, nibbles\[16]
#[inline(always)]
pub(super) fn q4_0(bytes: &[u8], out: &mut Block) {
    out.scale = scale_at(bytes, 0);
    plane::<4, 16>(&bytes[2..18], 0, &mut out.codes);
}

/// scale, a min to add, nibbles\[16]
#[inline(always)]
pub(super) fn q4_1(bytes: &[u8], out: &mut Block) {
    (out.scale, out.min_scale) = (scale_at(bytes, 0), scale_at(bytes, 2) ^ F16_SIGN);
    plane::<4, 16>(&bytes[4..20], 0, &mut out.codes);
}

/// scale, fifth bits\[4], nibbles\[16]
#[inline(always)]
pub(super) fn q5_0(bytes: &[u8], out: &mut Block) {
    out.scale = scale_at(bytes, 0);
    plane::<4, 16>(&bytes[6..22], 0, &mut out.codes);
    fifth_bits(&bytes[2..6], out);
}

/// scale, a min to add, fifth bits\[4], nibbles\[16]
#[inline(always)]
pub(super) fn q5_1(bytes: &[u8], out: &mut Block) {
    (out.scale, out.min_scale) = (scale_at(bytes, 0), scale_at(bytes, 2) ^ F16_SIGN);
    plane::<4, 16>(&bytes[8..24], 0, &mut out.codes);
    fifth_bits(&bytes[4..8], out);
}

/// scale, signed bytes\[32]
#[inline(always)]
pub(super) fn q8_0(bytes: &[u8], out: &mut Block) {
    out.scale = scale_at(bytes, 0);
    for (code, byte) in out.codes.iter_mut().zip(&bytes[2..34]) {
        *code = byte ^ 0x80;
    }
}

/// exponent, nibbles\[16]
#[inline(always)]
pub(super) fn mxfp4(bytes: &[u8], out: &mut Block) {
    out.scale = halved_power(bytes[0]);
    plane::<4, 16>(&bytes[1..17], 0, &mut out.codes);
}

/// unsigned scales\[4], nibbles\[32]. ggml reads the scale that would be NaN as 0.
#[inline(always)]
pub(super) fn nvfp4(bytes: &[u8], out: &mut Block) {
    for (scale, &stored) in out.scales.iter_mut().zip(&bytes[..4]) {
        *scale = if stored == 0x7f { 0 } else { (stored & 0x7f) as i8 };
    }
    plane::<4, 8>(&bytes[4..36], 0, &mut out.codes);
}

/// a scale and min nibble for each group\[16], bit pairs\[64], scale, min scale
#[inline(always)]
pub(super) fn q2_k(bytes: &[u8], out: &mut Block) {
    for (g, pair) in bytes[..16].iter().enumerate() {
        (out.scales[g], out.mins[g]) = ((pair & 15) as i8, (pair >> 4) as i8);
    }
    plane::<2, 32>(&bytes[16..80], 0, &mut out.codes);
    (out.scale, out.min_scale) = (scale_at(bytes, 80), scale_at(bytes, 82));
}

/// third bits\[32], bit pairs\[64], the scales' nibbles\[8] and top pairs\[4], scale
#[inline(always)]
pub(super) fn q3_k(bytes: &[u8], out: &mut Block) {
    plane::<2, 32>(&bytes[32..96], 0, &mut out.codes);
    plane::<1, 32>(&bytes[..32], 2, &mut out.codes);
    let mut scales = [0; 16];
    plane::<4, 8>(&bytes[96..104], 0, &mut scales);
    plane::<2, 4>(&bytes[104..108], 4, &mut scales);
    for (scale, stored) in out.scales.iter_mut().zip(scales) {
        *scale = stored as i8 - 32;
    }
    out.scale = scale_at(bytes, 108);
}

/// scale, min scale, then eight 6-bit scales and mins in 12 bytes: the first four of each are whole
/// in bytes 0 to 7, whose top bits complete the last four's nibbles in bytes 8 to 11.
#[inline(always)]
fn k_header(bytes: &[u8], out: &mut Block) {
    (out.scale, out.min_scale) = (scale_at(bytes, 0), scale_at(bytes, 2));
    for g in 0..4 {
        let (scale, min, nibbles) = (bytes[4 + g], bytes[8 + g], bytes[12 + g]);
        (out.scales[g], out.mins[g]) = ((scale & 63) as i8, (min & 63) as i8);
        out.scales[g + 4] = ((scale >> 6) << 4 | (nibbles & 15)) as i8;
        out.mins[g + 4] = ((min >> 6) << 4 | (nibbles >> 4)) as i8;
    }
}

/// header\[16], nibbles\[128]
#[inline(always)]
pub(super) fn q4_k(bytes: &[u8], out: &mut Block) {
    k_header(bytes, out);
    plane::<4, 32>(&bytes[16..144], 0, &mut out.codes);
}

/// header\[16], fifth bits\[32], nibbles\[128]
#[inline(always)]
pub(super) fn q5_k(bytes: &[u8], out: &mut Block) {
    k_header(bytes, out);
    plane::<4, 32>(&bytes[48..176], 0, &mut out.codes);
    plane::<1, 32>(&bytes[16..48], 4, &mut out.codes);
}

/// nibbles\[128], top pairs\[64], signed scales\[16], scale
#[inline(always)]
pub(super) fn q6_k(bytes: &[u8], out: &mut Block) {
    plane::<4, 64>(&bytes[..128], 0, &mut out.codes);
    plane::<2, 32>(&bytes[128..192], 4, &mut out.codes);
    for (scale, &stored) in out.scales.iter_mut().zip(&bytes[192..208]) {
        *scale = stored as i8;
    }
    out.scale = scale_at(bytes, 208);
}

/// scale, the scales' top pairs\[2] and nibbles\[4], nibbles\[128]
#[inline(always)]
pub(super) fn iq4_xs(bytes: &[u8], out: &mut Block) {
    out.scale = scale_at(bytes, 0);
    for g in 0..8 {
        out.scales[g] = (field(&bytes[2..4], 2, g) << 4 | field(&bytes[4..8], 4, g)) as i8 - 32;
    }
    plane::<4, 16>(&bytes[8..136], 0, &mut out.codes);
}

/// Each byte is a base-3 fraction. The first digits of all the bytes come first, then the second.
#[inline(always)]
fn trits<const RUN: usize>(bytes: &[u8], codes: &mut [u8]) {
    for (codes, power) in codes.as_chunks_mut::<RUN>().0.iter_mut().zip([1, 3, 9, 27, 81]) {
        for (code, byte) in codes.iter_mut().zip(&bytes[..RUN]) {
            *code = ((u16::from(byte.wrapping_mul(power)) * 3) >> 8) as u8;
        }
    }
}

/// five trits a byte\[32] and \[16], four a byte\[4], scale
#[inline(always)]
pub(super) fn tq1_0(bytes: &[u8], out: &mut Block) {
    trits::<32>(&bytes[..32], &mut out.codes[..160]);
    trits::<16>(&bytes[32..48], &mut out.codes[160..240]);
    trits::<4>(&bytes[48..52], &mut out.codes[240..]);
    out.scale = scale_at(bytes, 52);
}

/// five trits a byte\[16] and \[8], four a byte\[2], scale
#[inline(always)]
pub(super) fn ptq1_0(bytes: &[u8], out: &mut Block) {
    trits::<16>(&bytes[..16], &mut out.codes[..80]);
    trits::<8>(&bytes[16..24], &mut out.codes[80..120]);
    trits::<2>(&bytes[24..26], &mut out.codes[120..128]);
    out.scale = scale_at(bytes, 26);
}

/// bit pairs\[64], scale
#[inline(always)]
pub(super) fn tq2_0(bytes: &[u8], out: &mut Block) {
    plane::<2, 32>(&bytes[..64], 0, &mut out.codes);
    out.scale = scale_at(bytes, 64);
}
