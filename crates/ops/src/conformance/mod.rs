//! Checks that hold a back end to the scalar reference. Each panics on the first difference.
//!
//! The back end must take steps of [`MAX_ROWS`] rows.

mod adjusted;
mod extremes;
mod large;
mod mixers;
mod products;
mod random;
mod rows;

pub use adjusted::{adjusted_experts, bases, factors};
pub use large::{long_attention, long_rows};
pub use mixers::{attention, delta_net};
pub use products::{embedding, experts, gate_up, matmul, matmul_of};
pub use random::Random;
pub use rows::{row_operations, selection};

use crate::{Arithmetic, Backend};

pub const MAX_ROWS: usize = 320;

/// Emulators are hundreds of times slower, so they set `RIFFLE_TEST_BRIEF` and get the smaller of two sizes.
pub fn full_or_brief<T>(full: T, brief: T) -> T {
    if std::env::var_os("RIFFLE_TEST_BRIEF").is_some() { brief } else { full }
}

fn buffer_of<B: Backend>(backend: &mut B, width: usize, values: &[f32]) -> B::Buffer {
    let mut buffer = backend.buffer(MAX_ROWS, width).unwrap();
    backend.write(values, &mut buffer);
    buffer
}

/// `tolerance` is a share of the largest expected magnitude.
#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32, case: &str) {
    assert_eq!(actual.len(), expected.len(), "{case}");
    let limit = tolerance * expected.iter().fold(0f32, |peak, x| peak.max(x.abs()));
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= limit,
            "{case}: [{index}] is {actual}, not {expected} ± {limit}"
        );
    }
}

/// For the same rows in other company: the same bits if the back end promises them.
#[track_caller]
fn assert_unmoved(arithmetic: Arithmetic, actual: &[f32], expected: &[f32], tolerance: f32, case: &str) {
    if arithmetic.has_one_order {
        assert_same_bits(actual, expected, case);
    } else {
        assert_close(actual, expected, tolerance, case);
    }
}

#[track_caller]
fn assert_same_bits(actual: &[f32], expected: &[f32], case: &str) {
    assert_eq!(actual.len(), expected.len(), "{case}");
    let first = actual.iter().zip(expected).position(|(a, b)| a.to_bits() != b.to_bits());
    assert_eq!(first, None, "{case}: the bits differ");
}
