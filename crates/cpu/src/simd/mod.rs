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
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

pub use math::Math;
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

pub const LANES: usize = 16;
/// Bytes in a vector, and in a cache line.
pub const LINE: usize = 64;
/// The largest `TILE_ROWS` of any instruction set.
pub const MOST_TILE_ROWS: usize = 8;
/// The largest number that two signed bytes make.
pub const SHORT_PEAK: f32 = 127.0 * 257.0;

/// How an instruction set multiplies bytes.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "each architecture has only some")]
pub enum Dot {
    /// Unsigned codes, with sums that wrap in the two 16-bit halves of a lane.
    Narrow,
    /// Unsigned codes, with sums in whole lanes.
    Wide,
    /// Signed codes, with sums in whole lanes.
    Signed,
    /// As `Signed`, and twice as fast for two lines and two rows at once.
    Paired,
}

impl Dot {
    pub const fn is_narrow(self) -> bool {
        matches!(self, Self::Narrow)
    }

    pub const fn is_signed(self) -> bool {
        matches!(self, Self::Signed | Self::Paired)
    }

    pub const fn is_paired(self) -> bool {
        matches!(self, Self::Paired)
    }
}

/// Holding a value proves that the CPU has its instructions.
pub trait Simd: Copy + Send + Sync {
    type Floats: Copy;
    /// 16 words, or 64 bytes.
    type Ints: Copy;

    /// The activation rows and the vectors of weights whose products fit in the registers.
    const TILE_ROWS: usize;
    const TILE_VECTORS: usize;
    const DOT: Dot;
    /// Whether weights that meet many rows are worth unpacking into the cache first.
    const EXPANDS: bool = true;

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
    /// `a₀ b₀ a₁ b₁` and so on, over two vectors.
    fn interleave(self, a: Self::Ints, b: Self::Ints) -> [Self::Ints; 2];
    /// Replaces each byte, which must be under 16, with its entry of the table.
    fn look_up(self, table: &[u8; 16], codes: Self::Ints) -> Self::Ints;
    /// Adds to each lane the products of its four `codes` and the four signed bytes of `x`.
    fn dot(self, sum: Self::Ints, codes: Self::Ints, x: i32) -> Self::Ints;

    /// Sixteen multipliers of up to [`SHORT_PEAK`], in the form that [`dot_shorts`](Self::dot_shorts) reads: for
    /// each four of them, a word for each of two passes.
    fn to_shorts(self, x: Self::Ints) -> [i32; LANES / 2];
    /// A line of signed bytes as the operand of each pass. A lane's bytes meet multipliers 0, 2, 1 and 3.
    fn short_operands(self, line: Self::Ints) -> [Self::Ints; 2];
    /// Adds one pass's products. A signed dot takes the multipliers' high bytes and then their low ones, so its
    /// sums must be multiplied by 256 in between. The others take two whole multipliers in each pass.
    fn dot_shorts(self, sum: Self::Ints, operand: Self::Ints, x: i32) -> Self::Ints;

    /// For a narrow dot: lanes whose halves are `low` and `high`, times two to the `shift`.
    fn halves(self, _low: &[i8; LANES], _high: &[i8; LANES], _shift: usize) -> Self::Ints {
        unreachable!()
    }

    /// For a narrow dot: as [`short_operands`](Self::short_operands), of unsigned bytes.
    fn unsigned_halves(self, _line: Self::Ints) -> [Self::Ints; 2] {
        unreachable!()
    }

    /// For a narrow dot: adds to each lane the products of its signed halves in `a` and `b`.
    fn dot_halves(self, _sum: Self::Ints, _a: Self::Ints, _b: Self::Ints) -> Self::Ints {
        unreachable!()
    }

    /// For a signed dot: takes 128 from each byte.
    fn flip_top_bits(self, _bytes: Self::Ints) -> Self::Ints {
        unreachable!()
    }

    /// For a paired dot: two consecutive lines in the order that it reads.
    fn pair_lines(self, _lines: [Self::Ints; 2]) -> [Self::Ints; 2] {
        unreachable!()
    }

    /// For a paired dot: adds the products of paired lines and two rows, in an order of its own.
    fn dot_pairs(
        self,
        _sums: [Self::Ints; 2],
        _lines: [Self::Ints; 2],
        _x: [&[i8; 8]; 2],
    ) -> [Self::Ints; 2] {
        unreachable!()
    }

    /// For a paired dot: from its order of sums to one vector for each row, and back.
    fn swap_pairs(self, _sums: [Self::Ints; 2]) -> [Self::Ints; 2] {
        unreachable!()
    }
}

/// For each half of a lane, the byte shuffle that puts byte `i` at the top of that half of lane `i`.
#[cfg(target_arch = "x86_64")]
const TO_HALVES: [[u8; LINE]; 2] = {
    let (mut shuffles, mut lane) = ([[0x80; LINE]; 2], 0);
    while lane < LANES {
        (shuffles[0][4 * lane + 1], shuffles[1][4 * lane + 3]) = (lane as u8, lane as u8);
        lane += 1;
    }
    shuffles
};

/// The compiler aligns the vectors that it spills only in a function with an aligned variable.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn align_stack() {
    #[repr(align(64))]
    struct Aligned(#[expect(dead_code, reason = "it only takes room")] u8);
    std::hint::black_box(&std::mem::MaybeUninit::<Aligned>::uninit());
}

/// Prefetches a cache line. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// A loop of at most 8 iterations, written out so that its index is a constant in each.
///
/// The compiler evaluates every iteration's condition for every kernel, so nested loops cost it minutes. Keep
/// counts in named constants, and mark a loop of `at most 2` iterations.
macro_rules! unroll {
    ($index:ident < $count:expr, at most 2, $body:block) => {
        const { assert!($count <= 2) };
        $crate::simd::unroll!($index < $count, $body, 0 1)
    };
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
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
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

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;
pub(crate) use {unroll, with_rows};
