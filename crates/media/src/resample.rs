//! Bicubic resampling that gives Pillow's bytes.
//!
//! That needs Pillow's arithmetic: weights with 22 fractional bits, and rows scaled and rounded to
//! bytes before columns are. Only the rows under the filter are held between the two passes.

use std::collections::VecDeque;

use crate::Size;
use crate::raster::Raster;

const FRACTION_BITS: u32 = 22;
const HALF: i32 = 1 << (FRACTION_BITS - 1);

/// The inputs that make one output.
struct Taps {
    first: usize,
    weights: Vec<i32>,
}

/// Rows of red, green and blue bytes.
pub fn resample(raster: &Raster, to: Size) -> Vec<u8> {
    let from = raster.header.upright();
    let across: Vec<Taps> = taps(from.width, to.width).collect();
    let mut source = vec![[0; 3]; from.width];
    let mut scaled_row = |y| -> Vec<[u8; 3]> {
        raster.read_row(y, &mut source);
        across.iter().map(|taps| mix(&source[taps.first..], &taps.weights)).collect()
    };

    let mut rgb = Vec::with_capacity(3 * to.pixels());
    let (mut window, mut top, mut sums) = (VecDeque::new(), 0, vec![0; 3 * to.width]);
    for Taps { first, weights } in taps(from.height, to.height) {
        window.extend((top + window.len()..first + weights.len()).map(&mut scaled_row));
        window.drain(..first - top);
        top = first;
        sums.fill(HALF);
        for (row, weight) in window.iter().zip(weights) {
            for (sum, &value) in sums.iter_mut().zip(row.as_flattened()) {
                *sum = add(*sum, value, weight);
            }
        }
        rgb.extend(sums.iter().map(|&sum| to_byte(sum)));
    }
    rgb
}

fn mix(pixels: &[[u8; 3]], weights: &[i32]) -> [u8; 3] {
    let [mut red, mut green, mut blue] = [HALF; 3];
    for (pixel, &weight) in pixels.iter().zip(weights) {
        (red, green, blue) =
            (add(red, pixel[0], weight), add(green, pixel[1], weight), add(blue, pixel[2], weight));
    }
    [to_byte(red), to_byte(green), to_byte(blue)]
}

/// The weights' magnitudes add up to less than 2, so a sum stays under 2^31.
fn add(sum: i32, value: u8, weight: i32) -> i32 {
    sum.wrapping_add(i32::from(value).wrapping_mul(weight))
}

fn to_byte(sum: i32) -> u8 {
    (sum >> FRACTION_BITS).clamp(0, 255) as u8
}

fn taps(inputs: usize, outputs: usize) -> impl Iterator<Item = Taps> {
    let step = inputs as f64 / outputs as f64;
    // Widening the filter is what keeps a shrunken image from aliasing.
    let width = step.max(1.0);
    (0..outputs).map(move |output| {
        let centre = (output as f64 + 0.5) * step;
        let [first, end] = [-2.0, 2.0].map(|reach| ((centre + reach * width + 0.5) as usize).min(inputs));
        let exact = (first..end).map(|input| cubic((input as f64 - centre + 0.5) * width.recip()));
        let total: f64 = exact.clone().sum();
        let weights = exact.map(|weight| (weight / total * f64::from(1 << FRACTION_BITS)).round() as i32);
        Taps { first, weights: weights.collect() }
    })
}

/// Keys' kernel, with a = -1/2.
fn cubic(distance: f64) -> f64 {
    match distance.abs() {
        x @ ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x @ ..2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
        _ => 0.0,
    }
}
