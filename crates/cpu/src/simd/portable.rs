use std::array::from_fn;

use half::f16;

use super::{Dot, LANES, LINE, Simd};

/// Plain arrays, for any CPU.
#[derive(Clone, Copy)]
pub struct Portable;

impl Portable {
    pub fn detect() -> Option<Self> {
        Some(Self)
    }
}

type Floats = [f32; LANES];
type Ints = [i32; LANES];

/// Implements methods that work out each lane by itself.
macro_rules! lanewise {
    ($lane:ident; $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {
        $(#[inline]
        fn $name(self, $($argument: $type),*) -> $result {
            from_fn(|$lane| $body)
        })*
    };
}

impl Simd for Portable {
    type Floats = Floats;
    type Ints = Ints;

    const TILE_ROWS: usize = 1;
    const TILE_VECTORS: usize = 1;
    const DOT: Dot = Dot::Wide;
    const EXPANDS: bool = false;

    #[inline(never)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    lanewise! { i;
        fn load(values: &Floats) -> Floats { values[i] }
        fn load_bf16(bits: &[u16; LANES]) -> Floats { f32::from_bits(u32::from(bits[i]) << 16) }
        fn load_i8(values: &[i8; LANES]) -> Floats { values[i].into() }
        fn to_array(x: Floats) -> Floats { x[i] }

        fn add(a: Floats, b: Floats) -> Floats { a[i] + b[i] }
        fn sub(a: Floats, b: Floats) -> Floats { a[i] - b[i] }
        fn mul(a: Floats, b: Floats) -> Floats { a[i] * b[i] }
        fn div(a: Floats, b: Floats) -> Floats { a[i] / b[i] }
        fn mul_add(a: Floats, b: Floats, c: Floats) -> Floats { a[i] * b[i] + c[i] }
        fn max(a: Floats, b: Floats) -> Floats { if a[i] > b[i] { a[i] } else { b[i] } }
        fn min(a: Floats, b: Floats) -> Floats { if a[i] < b[i] { a[i] } else { b[i] } }

        fn round(x: Floats) -> Ints { x[i].round_ties_even() as i32 }
        fn to_floats(x: Ints) -> Floats { x[i] as f32 }
        fn bits_as_floats(bits: Ints) -> Floats { f32::from_bits(bits[i] as u32) }
        fn to_i8(x: Ints) -> [i8; LANES] { x[i] as i8 }

        fn load_bytes(bytes: &[u8; LINE]) -> Ints { i32::from_le_bytes(bytes.as_chunks().0[i]) }
        fn add_ints(a: Ints, b: Ints) -> Ints { a[i] + b[i] }
        fn and(a: Ints, b: Ints) -> Ints { a[i] & b[i] }
        fn or(a: Ints, b: Ints) -> Ints { a[i] | b[i] }
        fn shift_left(x: Ints, bits: usize) -> Ints { x[i] << bits }
        fn shift_right(x: Ints, bits: usize) -> Ints { (x[i] as u32 >> bits) as i32 }
    }

    #[inline]
    fn splat(self, value: f32) -> Floats {
        [value; LANES]
    }

    #[inline]
    fn splat_int(self, value: i32) -> Ints {
        [value; LANES]
    }

    fn sum_lanes(self, x: Floats) -> f32 {
        x.iter().sum()
    }

    fn max_lane(self, x: Floats) -> f32 {
        x.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    // The rest are long. Copied into every kernel, they would triple the build's time.

    #[inline(never)]
    fn interleave(self, a: Ints, b: Ints) -> [Ints; 2] {
        from_fn(|half| from_fn(|i| [a, b][i % 2][(half * LANES + i) / 2]))
    }

    #[inline(never)]
    fn load_f16(self, bits: &[u16; LANES]) -> Floats {
        bits.map(|bits| f16::from_bits(bits).to_f32())
    }

    #[inline(never)]
    fn look_up(self, table: &[u8; 16], codes: Ints) -> Ints {
        codes.map(|word| i32::from_le_bytes(word.to_le_bytes().map(|code| table[usize::from(code & 15)])))
    }

    #[inline(never)]
    fn to_shorts(self, x: Ints) -> [i32; LANES / 2] {
        from_fn(|i| x[2 * i] & 0xffff | x[2 * i + 1] << 16)
    }

    #[inline(never)]
    fn short_operands(self, line: Ints) -> [Ints; 2] {
        let byte = |word: i32, index: usize| word << (24 - 8 * index) >> 24;
        from_fn(|pass| line.map(|word| byte(word, pass) & 0xffff | byte(word, pass + 2) << 16))
    }

    #[inline(never)]
    fn dot_shorts(self, sum: Ints, operand: Ints, x: i32) -> Ints {
        from_fn(|i| sum[i] + (operand[i] << 16 >> 16) * (x << 16 >> 16) + (operand[i] >> 16) * (x >> 16))
    }

    #[inline(never)]
    fn dot(self, sum: Ints, codes: Ints, x: i32) -> Ints {
        let product = |i: usize, byte: i32| (codes[i] >> (8 * byte) & 0xff) * (x << (24 - 8 * byte) >> 24);
        from_fn(|i| sum[i] + product(i, 0) + product(i, 1) + product(i, 2) + product(i, 3))
    }
}
