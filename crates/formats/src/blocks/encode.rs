//! From floats to the types that riffle can write. Each gives the same bytes as ggml's quantizer.

use half::{bf16, f16};

use crate::DType;

pub const WRITABLE: [DType; 4] = [DType::Q8_0, DType::Q4_0, DType::F16, DType::BF16];

/// Says whether the type can hold the values. If not, it has written infinities or NaNs, or lost them.
///
/// # Panics
/// If the type is not [`WRITABLE`], or `out` is not the size of the result.
pub fn quantize(dtype: DType, values: &[f32], out: &mut [u8]) -> bool {
    assert_eq!(out.len(), dtype.bytes_for(values.len()));
    let in_range = match dtype {
        DType::Q8_0 => each(values, out, q8_0),
        DType::Q4_0 => each(values, out, q4_0),
        DType::F16 => each(values, out, |&[value], out: &mut [u8; 2]| put_f16(value, out)),
        DType::BF16 => each(values, out, |&[value], out| {
            *out = bf16::from_f32(value).to_le_bytes();
            bf16::from_le_bytes(*out).is_finite()
        }),
        _ => panic!("{dtype} cannot be written"),
    };
    in_range && values.iter().fold(true, |all, value| all & value.is_finite())
}

fn each<const LEN: usize, const BYTES: usize>(
    values: &[f32],
    out: &mut [u8],
    encode: impl Fn(&[f32; LEN], &mut [u8; BYTES]) -> bool,
) -> bool {
    values
        .as_chunks()
        .0
        .iter()
        .zip(out.as_chunks_mut().0)
        .fold(true, |all, (block, out)| all & encode(block, out))
}

fn put_f16(value: f32, out: &mut [u8]) -> bool {
    let rounded = f16::from_f32(value);
    out[..2].copy_from_slice(&rounded.to_le_bytes());
    rounded.is_finite()
}

fn inverse(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { scale.recip() }
}

fn q8_0(values: &[f32; 32], out: &mut [u8; 34]) -> bool {
    let scale = values.iter().fold(0f32, |largest, value| largest.max(value.abs())) / 127.0;
    let inverse = inverse(scale);
    out[2..].iter_mut().zip(values).for_each(|(code, value)| *code = (value * inverse).round() as i8 as u8);
    put_f16(scale, out)
}

/// The value that is furthest from zero gets the level -8, which has no twin of the other sign.
fn q4_0(values: &[f32; 32], out: &mut [u8; 18]) -> bool {
    let scale =
        values.iter().fold(0f32, |peak, &value| if value.abs() > peak.abs() { value } else { peak }) / -8.0;
    let inverse = inverse(scale);
    let code = |index: usize| ((values[index] * inverse + 8.5) as u8).min(15);
    out[2..].iter_mut().enumerate().for_each(|(index, pair)| *pair = code(index) | code(index + 16) << 4);
    put_f16(scale, out)
}
