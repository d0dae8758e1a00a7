use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use super::{Dot, LANES, LINE, Simd, intrinsics};

/// NEON with the dot product, four registers a vector: Apple M1, Graviton 2 and later. `I8MM` adds the
/// matrix product of M2 and Graviton 3.
#[derive(Clone, Copy)]
pub struct Neon<const I8MM: bool>(());

impl<const I8MM: bool> Neon<I8MM> {
    pub fn detect() -> Option<Self> {
        let present =
            is_aarch64_feature_detected!("dotprod") && (!I8MM || is_aarch64_feature_detected!("i8mm"));
        present.then_some(Self(()))
    }
}

type Floats = [float32x4_t; 4];
type Ints = [int32x4_t; 4];

/// Evaluates an expression for each quarter of a vector.
macro_rules! quarters {
    ($quarter:ident => $value:expr) => {
        quarters!($quarter => $value, 0 1 2 3)
    };
    ($quarter:ident => $value:expr, $($index:literal)*) => {
        [$({
            let $quarter: usize = $index;
            $value
        }),*]
    };
}

// Stable Rust has no intrinsics for the next three instructions.

#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sum: int32x4_t, codes: int32x4_t, x: i32) -> int32x4_t {
    // SAFETY: it reads and writes only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[0]",
            inout(vreg) sum, in(vreg) codes, in(vreg) f32::from_bits(x as u32),
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// Two rows of eight bytes times two more: `[a₀·b₀, a₀·b₁, a₁·b₀, a₁·b₁]`.
#[inline]
#[target_feature(enable = "i8mm")]
fn smmla(mut sum: int32x4_t, a: int8x16_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it reads and writes only these registers.
    unsafe {
        asm!(
            "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

#[inline(always)]
fn fcvtl(halves: uint16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: it reads and writes only these registers, and is part of every 64-bit Arm.
    unsafe {
        asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack));
    }
    floats
}

impl<const I8MM: bool> Simd for Neon<I8MM> {
    type Floats = Floats;
    type Ints = Ints;

    const TILE_ROWS: usize = 4;
    const TILE_VECTORS: usize = 1;
    const DOT: Dot = if I8MM { Dot::Paired } else { Dot::Signed };

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "dotprod")]
        fn plain<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[inline(never)]
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_i8mm<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `detect` found these features.
        unsafe { if I8MM { with_i8mm(kernel) } else { plain(kernel) } }
    }

    #[inline(always)]
    fn short_operands(self, line: Ints) -> [Ints; 2] {
        [line; 2]
    }

    intrinsics! {
        fn splat(value: f32) -> Floats { [vdupq_n_f32(value); 4] }
        fn load(values: &[f32; LANES]) -> Floats { quarters!(q => vld1q_f32(values.as_ptr().add(4 * q))) }
        fn load_f16(bits: &[u16; LANES]) -> Floats { quarters!(q => fcvtl(vld1_u16(bits.as_ptr().add(4 * q)))) }
        fn load_bf16(bits: &[u16; LANES]) -> Floats {
            quarters!(q => vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(bits.as_ptr().add(4 * q)))))
        }
        fn load_i8(values: &[i8; LANES]) -> Floats {
            let bytes = vld1q_s8(values.as_ptr());
            let [low, high] = [vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes)];
            let words =
                [vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)), vmovl_high_s16(high)];
            quarters!(q => vcvtq_f32_s32(words[q]))
        }
        fn to_array(x: Floats) -> [f32; LANES] { transmute::<Floats, [f32; LANES]>(x) }

        fn add(a: Floats, b: Floats) -> Floats { quarters!(q => vaddq_f32(a[q], b[q])) }
        fn sub(a: Floats, b: Floats) -> Floats { quarters!(q => vsubq_f32(a[q], b[q])) }
        fn mul(a: Floats, b: Floats) -> Floats { quarters!(q => vmulq_f32(a[q], b[q])) }
        fn div(a: Floats, b: Floats) -> Floats { quarters!(q => vdivq_f32(a[q], b[q])) }
        fn mul_add(a: Floats, b: Floats, c: Floats) -> Floats { quarters!(q => vfmaq_f32(c[q], a[q], b[q])) }
        fn max(a: Floats, b: Floats) -> Floats { quarters!(q => vmaxq_f32(a[q], b[q])) }
        fn min(a: Floats, b: Floats) -> Floats { quarters!(q => vminq_f32(a[q], b[q])) }
        fn sum_lanes(x: Floats) -> f32 { vaddvq_f32(vaddq_f32(vaddq_f32(x[0], x[1]), vaddq_f32(x[2], x[3]))) }
        fn max_lane(x: Floats) -> f32 { vmaxvq_f32(vmaxq_f32(vmaxq_f32(x[0], x[1]), vmaxq_f32(x[2], x[3]))) }

        fn round(x: Floats) -> Ints { quarters!(q => vcvtnq_s32_f32(x[q])) }
        fn to_floats(x: Ints) -> Floats { quarters!(q => vcvtq_f32_s32(x[q])) }
        fn bits_as_floats(bits: Ints) -> Floats { quarters!(q => vreinterpretq_f32_s32(bits[q])) }
        fn to_i8(x: Ints) -> [i8; LANES] {
            let [low, high] = [vmovn_high_s32(vmovn_s32(x[0]), x[1]), vmovn_high_s32(vmovn_s32(x[2]), x[3])];
            transmute::<int8x16_t, [i8; LANES]>(vmovn_high_s16(vmovn_s16(low), high))
        }

        fn splat_int(value: i32) -> Ints { [vdupq_n_s32(value); 4] }
        fn load_bytes(bytes: &[u8; LINE]) -> Ints { quarters!(q => vreinterpretq_s32_u8(vld1q_u8(bytes.as_ptr().add(16 * q)))) }
        fn add_ints(a: Ints, b: Ints) -> Ints { quarters!(q => vaddq_s32(a[q], b[q])) }
        fn and(a: Ints, b: Ints) -> Ints { quarters!(q => vandq_s32(a[q], b[q])) }
        fn or(a: Ints, b: Ints) -> Ints { quarters!(q => vorrq_s32(a[q], b[q])) }
        fn shift_left(x: Ints, bits: usize) -> Ints { quarters!(q => vshlq_s32(x[q], vdupq_n_s32(bits as i32))) }
        fn shift_right(x: Ints, bits: usize) -> Ints {
            quarters!(q => vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(x[q]), vdupq_n_s32(-(bits as i32)))))
        }
        fn interleave(a: Ints, b: Ints) -> [Ints; 2] {
            let zipped = quarters!(q => [vzip1q_s32(a[q], b[q]), vzip2q_s32(a[q], b[q])]);
            transmute::<[[int32x4_t; 2]; 4], [Ints; 2]>(zipped)
        }
        fn look_up(table: &[u8; 16], codes: Ints) -> Ints {
            quarters!(q => vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_s32(codes[q]))))
        }
        fn dot(sum: Ints, codes: Ints, x: i32) -> Ints { quarters!(q => sdot(sum[q], codes[q], x)) }
        fn to_shorts(x: Ints) -> [i32; LANES / 2] {
            const HIGH_THEN_LOW: [u8; 16] = [1, 5, 3, 7, 0, 4, 2, 6, 9, 13, 11, 15, 8, 12, 10, 14];
            // The low byte counts as signed, so the high one is rounded.
            let half = vdupq_n_s16(0x80);
            let [a, b] = [vmovn_high_s32(vmovn_s32(x[0]), x[1]), vmovn_high_s32(vmovn_s32(x[2]), x[3])];
            let [a, b] = [veorq_s16(vaddq_s16(a, half), half), veorq_s16(vaddq_s16(b, half), half)];
            let order = vld1q_u8(HIGH_THEN_LOW.as_ptr());
            let words = [vqtbl1q_s8(vreinterpretq_s8_s16(a), order), vqtbl1q_s8(vreinterpretq_s8_s16(b), order)];
            transmute::<[int8x16_t; 2], [i32; LANES / 2]>(words)
        }
        fn dot_shorts(sum: Ints, operand: Ints, x: i32) -> Ints { quarters!(q => sdot(sum[q], operand[q], x)) }
        fn flip_top_bits(bytes: Ints) -> Ints { quarters!(q => veorq_s32(bytes[q], vreinterpretq_s32_u8(vdupq_n_u8(0x80)))) }

        // In each quarter, the first result has eight columns of lanes 0 and 1, the second of lanes 2 and 3.
        fn pair_lines(lines: [Ints; 2]) -> [Ints; 2] {
            let [a, b] = lines;
            [quarters!(q => vzip1q_s32(a[q], b[q])), quarters!(q => vzip2q_s32(a[q], b[q]))]
        }
        fn dot_pairs(sums: [Ints; 2], lines: [Ints; 2], x: [&[i8; 8]; 2]) -> [Ints; 2] {
            assert!(I8MM);
            let x = vcombine_s8(vld1_s8(x[0].as_ptr()), vld1_s8(x[1].as_ptr()));
            [quarters!(q => smmla(sums[0][q], x, lines[0][q])), quarters!(q => smmla(sums[1][q], x, lines[1][q]))]
        }
        fn swap_pairs(sums: [Ints; 2]) -> [Ints; 2] {
            let [a, b] = sums;
            [
                quarters!(q => vcombine_s32(vget_low_s32(a[q]), vget_low_s32(b[q]))),
                quarters!(q => vcombine_s32(vget_high_s32(a[q]), vget_high_s32(b[q]))),
            ]
        }
    }
}
