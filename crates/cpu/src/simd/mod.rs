//! Sixteen 32-bit lanes, on every instruction set.
//!
//! A kernel is a function generic over [`Simd`] and marked `#[inline(always)]`, so that it is compiled
//! inside [`Simd::vectorize`] with that set's instructions. Closures and iterator adaptors that hold
//! vector operations would be compiled without them, which is why kernels use plain loops.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod math;
mod portable;

pub use math::Math;
pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

pub const LANES: usize = 16;
/// Bytes in a vector, and in a cache line.
pub const LINE: usize = 64;

/// Holding a value proves that the CPU has its instructions.
pub trait Simd: Copy + Send + Sync {
    type Floats: Copy;
    /// 16 words, or 64 bytes.
    type Ints: Copy;

    /// The activation rows and the vectors of weights whose products fit in the registers.
    const TILE_ROWS: usize;
    const TILE_VECTORS: usize;
    /// Whether [`dot`](Self::dot) adds into whole lanes. If not, it adds into their 16-bit halves, which
    /// must be [`widen`](Self::widen)ed before they overflow.
    const WIDE_DOT: bool;

    /// Calls `kernel` where this set's instructions are enabled.
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, values: &[f32; LANES]) -> Self::Floats;
    fn load_f16(self, bits: &[u16; LANES]) -> Self::Floats;
    fn load_bf16(self, bits: &[u16; LANES]) -> Self::Floats;
    fn load_i8(self, values: &[i8; LANES]) -> Self::Floats;
    fn to_array(self, x: Self::Floats) -> [f32; LANES];

    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a · b + c`
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// NaN where `b` is.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// NaN where `b` is.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sum_lanes(self, x: Self::Floats) -> f32;
    fn max_lane(self, x: Self::Floats) -> f32;

    /// Ties go to even.
    fn round(self, x: Self::Floats) -> Self::Ints;
    fn to_floats(self, x: Self::Ints) -> Self::Floats;
    fn bits_as_floats(self, bits: Self::Ints) -> Self::Floats;
    /// Every lane must fit.
    fn to_i8(self, x: Self::Ints) -> [i8; LANES];

    fn splat_int(self, value: i32) -> Self::Ints;
    fn load_bytes(self, bytes: &[u8; LINE]) -> Self::Ints;
    fn add_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn shift_left(self, x: Self::Ints, bits: usize) -> Self::Ints;
    fn shift_right(self, x: Self::Ints, bits: usize) -> Self::Ints;
    /// Replaces each byte, which must be under 16, with its entry of the table.
    fn look_up(self, table: &[u8; 16], codes: Self::Ints) -> Self::Ints;
    /// Adds to each lane the products of its four unsigned `codes` and its four signed `x`.
    fn dot(self, sum: Self::Ints, codes: Self::Ints, x: Self::Ints) -> Self::Ints;
    /// `factor` times the whole of what [`dot`](Self::dot) has added up.
    fn widen(self, sum: Self::Ints, factor: i16) -> Self::Ints;
}

/// Asks for a cache line ahead of its use. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// A loop of at most 8 turns, written out so that its index is a constant in each.
macro_rules! unroll {
    ($index:ident < $count:expr, $body:block) => {
        $crate::simd::unroll!($index < $count, $body, 0 1 2 3 4 5 6 7)
    };
    ($index:ident < $count:expr, $body:block, $($turn:literal)*) => {
        $(if const { $turn < $count } {
            let $index: usize = $turn;
            $body
        })*
    };
}

/// Evaluates `$body` with the constant `$name` equal to `$rows`, which is 1 to `TILE_ROWS`.
macro_rules! with_rows {
    ($simd:ty, $rows:expr, $name:ident => $body:expr) => {
        $crate::simd::with_rows!($simd, $rows, $name => $body, 1 2 3 4 5 6 7 8)
    };
    ($simd:ty, $rows:expr, $name:ident => $body:expr, $($count:literal)*) => {
        match $rows {
            $($count => {
                const $name: usize = $count;
                if const { $name <= <$simd>::TILE_ROWS } { $body } else { unreachable!() }
            })*
            _ => unreachable!(),
        }
    };
}

/// Implements methods of [`Simd`] whose bodies are intrinsics of the implementing set.
#[cfg(target_arch = "x86_64")]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {
        $(#[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` proves that the CPU has the instructions. Memory is only read through
            // references to arrays of the size that is loaded.
            unsafe { $body }
        })*
    };
}

#[cfg(target_arch = "x86_64")]
use intrinsics;
pub(crate) use {unroll, with_rows};
