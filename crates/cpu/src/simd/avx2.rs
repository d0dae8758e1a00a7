use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Dot, LANES, LINE, Simd, TO_HALVES, align_stack, intrinsics};

/// AVX2 with FMA and F16C, two registers a vector. `VNNI` adds the dot product of Alder Lake and later.
#[derive(Clone, Copy)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        present.then_some(Self(()))
    }
}

type Floats = [__m256; 2];
type Ints = [__m256i; 2];

/// Evaluates an expression for each half of a vector.
macro_rules! halves {
    ($half:ident => $value:expr) => {
        [
            {
                let $half = 0;
                $value
            },
            {
                let $half = 1;
                $value
            },
        ]
    };
}

/// Folds the lanes of a vector with the given 256-bit and 128-bit operations.
macro_rules! fold {
    ($x:ident, $wide:ident, $narrow:ident) => {{
        let eight = $wide($x[0], $x[1]);
        let four = $narrow(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
        let two = $narrow(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32($narrow(two, _mm_movehdup_ps(two)))
    }};
}

/// Keeps a sum where the source has it. Left alone, the compiler finishes one half of a tile before it
/// starts the other, and spills all that the two share.
#[inline]
#[target_feature(enable = "avx")]
fn in_order(mut sum: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

/// Has both halves multiplied before either is added. Zen 3 assigns its pipes a tenth better in that order.
#[inline]
#[target_feature(enable = "avx")]
fn together([mut low, mut high]: Ints) -> Ints {
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} {1} */", inout(ymm_reg) low, inout(ymm_reg) high, options(nomem, nostack, preserves_flags));
    }
    [low, high]
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type Floats = Floats;
    type Ints = Ints;

    const TILE_ROWS: usize = 4;
    const TILE_VECTORS: usize = 1;
    const DOT: Dot = if VNNI { Dot::Wide } else { Dot::Narrow };

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c")]
        fn plain<R>(kernel: impl FnOnce() -> R) -> R {
            align_stack();
            kernel()
        }
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(kernel: impl FnOnce() -> R) -> R {
            align_stack();
            kernel()
        }
        // SAFETY: `detect` found these features.
        unsafe { if VNNI { with_vnni(kernel) } else { plain(kernel) } }
    }

    intrinsics! {
        fn splat(value: f32) -> Floats { [_mm256_set1_ps(value); 2] }
        fn load(values: &[f32; LANES]) -> Floats { halves!(h => _mm256_loadu_ps(values.as_ptr().add(8 * h))) }
        fn load_f16(bits: &[u16; LANES]) -> Floats {
            halves!(h => _mm256_cvtph_ps(_mm_loadu_si128(bits.as_ptr().add(8 * h).cast())))
        }
        fn load_bf16(bits: &[u16; LANES]) -> Floats {
            let words = halves!(h => _mm256_cvtepu16_epi32(_mm_loadu_si128(bits.as_ptr().add(8 * h).cast())));
            halves!(h => _mm256_castsi256_ps(_mm256_slli_epi32::<16>(words[h])))
        }
        fn load_i8(values: &[i8; LANES]) -> Floats {
            let words = halves!(h => _mm256_cvtepi8_epi32(_mm_loadl_epi64(values.as_ptr().add(8 * h).cast())));
            halves!(h => _mm256_cvtepi32_ps(words[h]))
        }
        fn to_array(x: Floats) -> [f32; LANES] { transmute::<Floats, [f32; LANES]>(x) }

        fn add(a: Floats, b: Floats) -> Floats { halves!(h => _mm256_add_ps(a[h], b[h])) }
        fn sub(a: Floats, b: Floats) -> Floats { halves!(h => _mm256_sub_ps(a[h], b[h])) }
        fn mul(a: Floats, b: Floats) -> Floats { halves!(h => _mm256_mul_ps(a[h], b[h])) }
        fn div(a: Floats, b: Floats) -> Floats { halves!(h => _mm256_div_ps(a[h], b[h])) }
        fn mul_add(a: Floats, b: Floats, c: Floats) -> Floats { halves!(h => _mm256_fmadd_ps(a[h], b[h], c[h])) }
        fn max(a: Floats, b: Floats) -> Floats { halves!(h => _mm256_max_ps(a[h], b[h])) }
        fn min(a: Floats, b: Floats) -> Floats { halves!(h => _mm256_min_ps(a[h], b[h])) }
        fn sum_lanes(x: Floats) -> f32 { fold!(x, _mm256_add_ps, _mm_add_ps) }
        fn max_lane(x: Floats) -> f32 { fold!(x, _mm256_max_ps, _mm_max_ps) }

        fn round(x: Floats) -> Ints { halves!(h => _mm256_cvtps_epi32(x[h])) }
        fn to_floats(x: Ints) -> Floats { halves!(h => _mm256_cvtepi32_ps(x[h])) }
        fn bits_as_floats(bits: Ints) -> Floats { halves!(h => _mm256_castsi256_ps(bits[h])) }
        fn to_i8(x: Ints) -> [i8; LANES] {
            let shorts =
                halves!(h => _mm_packs_epi32(_mm256_castsi256_si128(x[h]), _mm256_extracti128_si256::<1>(x[h])));
            transmute::<__m128i, [i8; LANES]>(_mm_packs_epi16(shorts[0], shorts[1]))
        }

        fn splat_int(value: i32) -> Ints { [_mm256_set1_epi32(value); 2] }
        fn load_bytes(bytes: &[u8; LINE]) -> Ints { halves!(h => _mm256_loadu_si256(bytes.as_ptr().add(32 * h).cast())) }
        fn add_ints(a: Ints, b: Ints) -> Ints { halves!(h => _mm256_add_epi32(a[h], b[h])) }
        fn and(a: Ints, b: Ints) -> Ints { halves!(h => _mm256_and_si256(a[h], b[h])) }
        fn or(a: Ints, b: Ints) -> Ints { halves!(h => _mm256_or_si256(a[h], b[h])) }
        fn shift_left(x: Ints, bits: usize) -> Ints { halves!(h => _mm256_sllv_epi32(x[h], _mm256_set1_epi32(bits as i32))) }
        fn shift_right(x: Ints, bits: usize) -> Ints { halves!(h => _mm256_srlv_epi32(x[h], _mm256_set1_epi32(bits as i32))) }
        fn interleave(a: Ints, b: Ints) -> [Ints; 2] {
            halves!(h => {
                let (low, high) = (_mm256_unpacklo_epi32(a[h], b[h]), _mm256_unpackhi_epi32(a[h], b[h]));
                [_mm256_permute2x128_si256::<0x20>(low, high), _mm256_permute2x128_si256::<0x31>(low, high)]
            })
        }
        fn look_up(table: &[u8; 16], codes: Ints) -> Ints {
            let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
            halves!(h => _mm256_shuffle_epi8(table, codes[h]))
        }
        fn dot(sum: Ints, codes: Ints, x: i32) -> Ints {
            let x = _mm256_set1_epi32(x);
            if VNNI {
                halves!(h => in_order(_mm256_dpbusd_avx_epi32(sum[h], codes[h], x)))
            } else {
                let products = together(halves!(h => _mm256_maddubs_epi16(codes[h], x)));
                halves!(h => in_order(_mm256_add_epi16(sum[h], products[h])))
            }
        }
        fn to_shorts(x: Ints) -> [i32; LANES / 2] {
            transmute::<__m256i, [i32; LANES / 2]>(_mm256_permute4x64_epi64::<0xd8>(_mm256_packs_epi32(x[0], x[1])))
        }
        fn short_operands(line: Ints) -> [Ints; 2] {
            [halves!(h => _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(line[h]))), halves!(h => _mm256_srai_epi16::<8>(line[h]))]
        }
        fn dot_shorts(sum: Ints, operand: Ints, x: i32) -> Ints {
            let x = _mm256_set1_epi32(x);
            if VNNI {
                halves!(h => in_order(_mm256_dpwssd_avx_epi32(sum[h], operand[h], x)))
            } else {
                let products = together(halves!(h => _mm256_madd_epi16(operand[h], x)));
                halves!(h => in_order(_mm256_add_epi32(sum[h], products[h])))
            }
        }
        fn halves(low: &[i8; LANES], high: &[i8; LANES], shift: usize) -> Ints {
            let bytes = halves!(h => _mm256_broadcastsi128_si256(_mm_loadu_si128([low, high][h].as_ptr().cast())));
            let [to_low, to_high] = transmute::<[[u8; LINE]; 2], [Ints; 2]>(TO_HALVES);
            let tops =
                halves!(h => _mm256_or_si256(_mm256_shuffle_epi8(bytes[0], to_low[h]), _mm256_shuffle_epi8(bytes[1], to_high[h])));
            halves!(h => _mm256_sra_epi16(tops[h], _mm_cvtsi32_si128(8 - shift as i32)))
        }
        fn unsigned_halves(line: Ints) -> [Ints; 2] {
            [halves!(h => _mm256_and_si256(line[h], _mm256_set1_epi16(0xff))), halves!(h => _mm256_srli_epi16::<8>(line[h]))]
        }
        fn dot_halves(sum: Ints, a: Ints, b: Ints) -> Ints {
            halves!(h => in_order(_mm256_add_epi32(sum[h], _mm256_madd_epi16(a[h], b[h]))))
        }
    }
}
