//! Small random changes to inputs.

mod json;

pub use json::Donors;

use crate::Random;

/// At and around the sizes where parsers switch behaviour.
#[rustfmt::skip]
pub const NUMBERS: &[u64] = &[
    0, 0, 1, 1, 2, 2, 3, 4, 5, 8, 9, 12, 16, 26, 31, 32, 33, 42, 64, 128, 255, 256, 4096, 4097, 1 << 16, 1 << 22,
    (1 << 22) + 1, 1 << 31, u32::MAX as u64, 1 << 32, i64::MAX as u64, 1 << 63, u64::MAX,
];

pub fn pick<'a, T>(choices: &'a [T], random: &mut Random) -> &'a T {
    &choices[random.below(choices.len())]
}

pub fn bytes(input: &mut Vec<u8>, words: &[&str], random: &mut Random) {
    let start = random.below(input.len() + 1);
    let span = start..input.len().min(start + random.below(16));
    match random.below(8) {
        0 => input.truncate(start),
        1 => _ = input.drain(span),
        2 => _ = input.splice(start..start, input[span].to_vec()),
        3 => input[span].iter_mut().take(1).for_each(|byte| *byte = random.below(256) as u8),
        4 => _ = input.splice(span, pick(words, random).bytes()),
        _ => _ = input.splice(start..start, pick(words, random).bytes()),
    }
}
