use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Dot, LANES, LINE, Simd, TO_HALVES, align_stack, intrinsics};

/// AVX-512 as Skylake has it. `VNNI` adds the dot product of Cascade Lake, Zen 4 and later.
#[derive(Clone, Copy)]
pub struct Avx512<const VNNI: bool>(());

impl<const VNNI: bool> Avx512<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && (!VNNI || is_x86_feature_detected!("avx512vnni"));
        present.then_some(Self(()))
    }
}

/// Keeps a sum where the source has it. Left alone, the compiler takes all of a group's products
/// before it adds any, and spills them.
#[inline]
#[target_feature(enable = "avx512f")]
fn in_order(mut sum: __m512i) -> __m512i {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {0} */", inout(zmm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    type Floats = __m512;
    type Ints = __m512i;

    const TILE_ROWS: usize = 8;
    const TILE_VECTORS: usize = 2;
    const DOT: Dot = if VNNI { Dot::Wide } else { Dot::Narrow };

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn plain<R>(kernel: impl FnOnce() -> R) -> R {
            align_stack();
            kernel()
        }
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn with_vnni<R>(kernel: impl FnOnce() -> R) -> R {
            align_stack();
            kernel()
        }
        // SAFETY: `detect` found these features.
        unsafe { if VNNI { with_vnni(kernel) } else { plain(kernel) } }
    }

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(values: &[f32; LANES]) -> __m512 { _mm512_loadu_ps(values.as_ptr()) }
        fn load_f16(bits: &[u16; LANES]) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(bits.as_ptr().cast())) }
        fn load_bf16(bits: &[u16; LANES]) -> __m512 {
            let words = _mm512_cvtepu16_epi32(_mm256_loadu_si256(bits.as_ptr().cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words))
        }
        fn load_i8(values: &[i8; LANES]) -> __m512 {
            _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(values.as_ptr().cast())))
        }
        fn to_array(x: __m512) -> [f32; LANES] { transmute::<__m512, [f32; LANES]>(x) }

        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn sum_lanes(x: __m512) -> f32 { _mm512_reduce_add_ps(x) }
        fn max_lane(x: __m512) -> f32 { _mm512_reduce_max_ps(x) }

        fn round(x: __m512) -> __m512i { _mm512_cvtps_epi32(x) }
        fn to_floats(x: __m512i) -> __m512 { _mm512_cvtepi32_ps(x) }
        fn bits_as_floats(bits: __m512i) -> __m512 { _mm512_castsi512_ps(bits) }
        fn to_i8(x: __m512i) -> [i8; LANES] { transmute::<__m128i, [i8; LANES]>(_mm512_cvtepi32_epi8(x)) }

        fn splat_int(value: i32) -> __m512i { _mm512_set1_epi32(value) }
        fn load_bytes(bytes: &[u8; LINE]) -> __m512i { _mm512_loadu_si512(bytes.as_ptr().cast()) }
        fn add_ints(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn shift_left(x: __m512i, bits: usize) -> __m512i { _mm512_sllv_epi32(x, _mm512_set1_epi32(bits as i32)) }
        fn shift_right(x: __m512i, bits: usize) -> __m512i { _mm512_srlv_epi32(x, _mm512_set1_epi32(bits as i32)) }
        fn interleave(a: __m512i, b: __m512i) -> [__m512i; 2] {
            let first = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let second = _mm512_add_epi32(first, _mm512_set1_epi32(8));
            [_mm512_permutex2var_epi32(a, first, b), _mm512_permutex2var_epi32(a, second, b)]
        }
        fn look_up(table: &[u8; 16], codes: __m512i) -> __m512i {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast())), codes)
        }
        fn dot(sum: __m512i, codes: __m512i, x: i32) -> __m512i {
            if VNNI {
                _mm512_dpbusd_epi32(sum, codes, _mm512_set1_epi32(x))
            } else {
                in_order(_mm512_add_epi16(sum, _mm512_maddubs_epi16(codes, _mm512_set1_epi32(x))))
            }
        }
        fn to_shorts(x: __m512i) -> [i32; LANES / 2] { transmute::<__m256i, [i32; LANES / 2]>(_mm512_cvtepi32_epi16(x)) }
        fn short_operands(line: __m512i) -> [__m512i; 2] {
            [_mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(line)), _mm512_srai_epi16::<8>(line)]
        }
        fn dot_shorts(sum: __m512i, operand: __m512i, x: i32) -> __m512i {
            if VNNI {
                _mm512_dpwssd_epi32(sum, operand, _mm512_set1_epi32(x))
            } else {
                in_order(_mm512_add_epi32(sum, _mm512_madd_epi16(operand, _mm512_set1_epi32(x))))
            }
        }
        fn halves(low: &[i8; LANES], high: &[i8; LANES], shift: usize) -> __m512i {
            let [to_low, to_high] = transmute::<[[u8; LINE]; 2], [__m512i; 2]>(TO_HALVES);
            let low = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(low.as_ptr().cast())), to_low);
            let high = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(high.as_ptr().cast())), to_high);
            _mm512_sra_epi16(_mm512_or_si512(low, high), _mm_cvtsi32_si128(8 - shift as i32))
        }
        fn unsigned_halves(line: __m512i) -> [__m512i; 2] {
            [_mm512_and_si512(line, _mm512_set1_epi16(0xff)), _mm512_srli_epi16::<8>(line)]
        }
        fn dot_halves(sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
            in_order(_mm512_add_epi32(sum, _mm512_madd_epi16(a, b)))
        }
    }
}
