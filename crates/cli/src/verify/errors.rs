//! How far two tensors of one shape are apart, and how far their types allow.

use riffle_formats::{DType, Tensor};
use serde::Serialize;

/// Values that are decoded at once.
const PIECE_VALUES: usize = 1 << 20;
/// The largest error of rounding to F16: relative for a normal value, and absolute for a subnormal one.
const F16_SHARE: f32 = 1.0 / 2048.0;
const F16_FLOOR: f32 = 1.0 / (1 << 25) as f32;

#[derive(Serialize)]
pub struct TensorErrors {
    pub name: String,
    pub types: [String; 2],
    pub values: usize,
    /// Not finite, and so null in JSON, if only one of two values is.
    pub worst_error: f64,
    pub mean_error: f64,
    pub within_bound: bool,
}

/// The most that a type is off in a block with this peak. `None` if its quantizers search, and promise nothing.
fn block_bound(dtype: DType, peak: f32) -> Option<f32> {
    match dtype {
        DType::F32 => Some(0.0),
        DType::F16 => Some(peak * F16_SHARE + F16_FLOOR),
        DType::BF16 => Some(peak / 256.0 + f32::MIN_POSITIVE),
        DType::Q8_0 => Some(peak * (1.0 / 254.0 + 2.0 * F16_SHARE) + 127.0 * F16_FLOOR),
        // A whole step: a value opposite the peak has no level of its own.
        DType::Q4_0 => Some(peak * (1.0 / 8.0 + 2.0 * F16_SHARE) + 8.0 * F16_FLOOR),
        _ => None,
    }
}

/// A type's root-mean-square error, as a share of the values' own: about twice what is usual for its bits.
fn spread_bound(dtype: DType) -> f64 {
    let bits = 8.0 * dtype.block_bytes() as f64 / dtype.block_len() as f64;
    if dtype.is_float() { 0.0 } else { (2.0 - bits).exp2() }
}

/// Two quantized tensors each have an error of their own. A float tensor is taken to be the other's source.
fn pair_bound(types: [DType; 2], peak: f32) -> Option<f32> {
    let [first, second] = [block_bound(types[0], peak)?, block_bound(types[1], peak)?];
    Some(match types.map(DType::is_float) {
        [false, false] => first + second,
        [true, false] => second,
        [false, true] => first,
        [true, true] if types[0] == types[1] => 0.0,
        [true, true] => first.max(second),
    })
}

impl TensorErrors {
    pub fn between(name: &str, tensors: [&Tensor; 2]) -> Self {
        let types = tensors.map(Tensor::dtype);
        let block = types[0].block_len().max(types[1].block_len());
        let (mut worst, mut sum, mut squares, mut own_squares, mut within_bound) =
            (0f32, 0.0, 0.0, [0.0; 2], true);
        let [first, second] = tensors.map(|tensor| tensor.pieces(PIECE_VALUES / tensor.columns()));
        for pieces in first.zip(second).map(<[Tensor; 2]>::from) {
            let [ours, theirs] = pieces.each_ref().map(Tensor::to_f32);
            pieces.iter().for_each(Tensor::release);
            for (ours, theirs) in ours.chunks(block).zip(theirs.chunks(block)) {
                let (mut peak, mut block_worst) = (0f32, 0f32);
                for (&a, &b) in
                    ours.iter().zip(theirs).filter(|(a, b)| a.is_finite() || a.to_bits() != b.to_bits())
                {
                    let error = Some((a - b).abs()).filter(|error| !error.is_nan()).unwrap_or(f32::INFINITY);
                    (peak, block_worst) = (peak.max(a.abs()).max(b.abs()), block_worst.max(error));
                    (sum, squares) = (sum + f64::from(error), squares + f64::from(error).powi(2));
                    own_squares =
                        [own_squares[0] + f64::from(a).powi(2), own_squares[1] + f64::from(b).powi(2)];
                }
                within_bound &= block_worst.is_finite()
                    && pair_bound(types, peak).is_none_or(|bound| block_worst <= bound);
                worst = worst.max(block_worst);
            }
        }
        if pair_bound(types, 0.0).is_none() {
            // Unrelated tensors are 1.4 apart, and zeros 1.
            let share = (spread_bound(types[0]) + spread_bound(types[1])).min(0.95);
            within_bound &= squares.sqrt() <= share * own_squares[0].max(own_squares[1]).sqrt();
        }
        let values = tensors[0].rows() * tensors[0].columns();
        let (types, mean_error) = (types.map(|dtype| dtype.to_string()), sum / values as f64);
        Self { name: name.into(), types, values, worst_error: worst.into(), mean_error, within_bound }
    }
}
