//! What every instruction set builds from its primitives in the same way.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LOG2_E};

use riffle_formats::blocks::e4m3_as_f16;
use riffle_ops::Activation;

use super::{LANES, LINE, Simd};

pub trait Math: Simd {
    #[inline(always)]
    fn zero(self) -> Self::Floats {
        self.splat(0.0)
    }

    /// The vector at `values[at]`, with zeros past the end.
    #[inline(always)]
    fn read(self, values: &[f32], at: usize) -> Self::Floats {
        match values[at..].first_chunk() {
            Some(whole) => self.load(whole),
            None => self.load(&padded(&values[at..])),
        }
    }

    /// Stores as much of a vector as fits from `values[at]` on.
    #[inline(always)]
    fn write(self, values: &mut [f32], at: usize, x: Self::Floats) {
        match values[at..].first_chunk_mut() {
            Some(whole) => *whole = self.to_array(x),
            None => truncate(self.to_array(x), &mut values[at..]),
        }
    }

    /// Loads E4M3 floats, divided by `E4M3_FACTOR`. The compiler vectorizes the loop.
    #[inline(always)]
    fn load_small_e4m3(self, bytes: &[i8; LANES]) -> Self::Floats {
        let mut bits = [0; LANES];
        for lane in 0..LANES {
            bits[lane] = e4m3_as_f16(bytes[lane] as u8);
        }
        self.load_f16(&bits)
    }

    #[inline(always)]
    fn to_bytes(self, x: Self::Ints) -> [u8; LINE] {
        bytemuck::cast(self.to_array(self.bits_as_floats(x)))
    }

    #[inline(always)]
    fn to_bits(self, x: Self::Floats) -> Self::Ints {
        self.load_bytes(&bytemuck::cast(self.to_array(x)))
    }

    /// Within two roundings. It is exactly 1 at 0, exactly 0 from -88 down, and never infinite.
    #[inline(always)]
    fn exp(self, x: Self::Floats) -> Self::Floats {
        // ln 2 in two parts, the first so short that its multiples are exact.
        const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
        let x = self.min(self.splat(88.0), self.max(self.splat(-88.0), x));
        let exponent = self.round(self.mul(x, self.splat(LOG2_E)));
        let mut rest = x;
        for part in LN_2 {
            rest = self.mul_add(self.to_floats(exponent), self.splat(-part), rest);
        }
        let mut series = self.splat(1.0 / 5040.0);
        for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
            series = self.mul_add(series, rest, self.splat(1.0 / factorial));
        }
        let power = self.shift_left(self.add_ints(exponent, self.splat_int(127)), 23);
        self.mul(series, self.bits_as_floats(power))
    }

    /// `x · logistic(gate)`
    #[inline(always)]
    fn gated(self, x: Self::Floats, gate: Self::Floats) -> Self::Floats {
        self.div(x, self.add(self.splat(1.0), self.exp(self.sub(self.zero(), gate))))
    }

    #[inline(always)]
    fn silu(self, x: Self::Floats) -> Self::Floats {
        self.gated(x, x)
    }

    /// `½(1 + tanh u)` is the logistic of `2u`.
    #[inline(always)]
    fn gelu_tanh(self, x: Self::Floats) -> Self::Floats {
        let slope = 2.0 * FRAC_2_PI.sqrt();
        self.gated(
            x,
            self.mul(x, self.mul_add(self.mul(x, x), self.splat(0.044715 * slope), self.splat(slope))),
        )
    }

    /// With erfc from Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
    #[inline(always)]
    fn gelu_erf(self, x: Self::Floats) -> Self::Floats {
        let (one, size) = (self.splat(1.0), self.max(self.sub(self.zero(), x), x));
        let t = self.div(one, self.mul_add(size, self.splat(0.327_591_1 * FRAC_1_SQRT_2), one));
        let mut series = self.zero();
        for coefficient in [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6] {
            series = self.mul(self.add(series, self.splat(coefficient)), t);
        }
        let erfc = self.mul(series, self.exp(self.mul(self.mul(x, x), self.splat(-0.5))));
        self.mul_add(self.mul(size, self.splat(-0.5)), erfc, self.max(self.zero(), x))
    }

    #[inline(always)]
    fn activate(self, activation: Activation, x: Self::Floats) -> Self::Floats {
        match activation {
            Activation::Identity => x,
            Activation::GeluTanh => self.gelu_tanh(x),
            Activation::GeluErf => self.gelu_erf(x),
            Activation::Silu => self.silu(x),
        }
    }

    #[inline(always)]
    fn tanh(self, x: Self::Floats) -> Self::Floats {
        let (one, power) = (self.splat(1.0), self.exp(self.add(x, x)));
        self.div(self.sub(power, one), self.add(power, one))
    }

    #[inline(always)]
    fn sum_squares(self, values: &[f32]) -> f32 {
        let mut sum = self.zero();
        for at in (0..values.len()).step_by(LANES) {
            let x = self.read(values, at);
            sum = self.mul_add(x, x, sum);
        }
        self.sum_lanes(sum)
    }

    /// What an RMS norm multiplies by, before its weight.
    #[inline(always)]
    fn inverse_rms(self, values: &[f32], epsilon: f32) -> f32 {
        (self.sum_squares(values) / values.len() as f32 + epsilon).sqrt().recip()
    }

    #[inline(always)]
    fn abs(self, x: Self::Floats) -> Self::Floats {
        self.max(x, self.sub(self.zero(), x))
    }

    /// The step at which signed bytes just span `values`. It is never 0.
    #[inline(always)]
    fn byte_step(self, values: &[f32]) -> f32 {
        self.peak(values) / 127.0
    }

    /// The greatest magnitude. It is never 0.
    #[inline(always)]
    fn peak(self, values: &[f32]) -> f32 {
        let mut peak = self.splat(1e-30);
        for at in (0..values.len()).step_by(LANES) {
            peak = self.max(peak, self.abs(self.read(values, at)));
        }
        self.max_lane(peak)
    }
}

impl<S: Simd> Math for S {}

#[cold]
fn padded(tail: &[f32]) -> [f32; LANES] {
    let mut whole = [0.0; LANES];
    whole[..tail.len()].copy_from_slice(tail);
    whole
}

#[cold]
fn truncate(whole: [f32; LANES], tail: &mut [f32]) {
    tail.copy_from_slice(&whole[..tail.len()]);
}
