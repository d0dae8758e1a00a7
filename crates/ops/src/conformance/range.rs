//! Activations beyond the range of an F16, as a feed-forward's can be in trained models.

use riffle_formats::DType;

use super::products::{MANY_ROWS, mixture, multiplier, reference_product, tolerance};
use super::{Random, assert_close};
use crate::{Backend, ExpertShape, Scalar};

const WIDTH: usize = 256;

/// Rows whose largest values are these in turn.
fn rows(random: &mut Random, count: usize, peaks: &[f32]) -> Vec<f32> {
    let mut x = random.whole_bytes(count, WIDTH);
    for (row, peak) in x.chunks_mut(WIDTH).zip(peaks.iter().cycle()) {
        let factor = peak / row[0];
        row.iter_mut().for_each(|value| *value *= factor);
    }
    x
}

/// Each row is held to its own largest result, so that the huge ones cannot hide the tiny ones.
fn assert_rows_close(actual: &[f32], expected: &[f32], width: usize, tolerance: f32, case: &str) {
    assert_eq!(actual.len(), expected.len(), "{case}");
    for (row, (actual, expected)) in actual.chunks(width).zip(expected.chunks(width)).enumerate() {
        assert_close(actual, expected, tolerance, &format!("{case}, row {row}"));
    }
}

pub fn activation_range<B: Backend>(backend: &mut B) {
    let (mut random, arithmetic) = (Random::new(15), backend.arithmetic());
    for dtype in [DType::F16, DType::Q4_K] {
        // Even in a brief run. With few distinct rows, a row's largest result can be small by chance.
        let weights = random.matrix_of_blocks(dtype, 40, WIDTH, Random::DISTINCT_BLOCKS);
        let mut multiply = multiplier(backend, &weights);
        for count in [1, MANY_ROWS] {
            let mut x = rows(&mut random, count, &[1e6, 1.0, 1e-9, -65_520.0, 0.0, 1e20]);
            // One outlier, in the last column.
            x[..WIDTH].fill(0.0);
            x[WIDTH - 1] = 1e6;
            let [found, _] = multiply(&x, &vec![0.0; count * weights.rows()]);
            let (expected, tolerance) =
                (reference_product(&weights, &x), tolerance(arithmetic, &[dtype], count));
            assert_rows_close(
                &found,
                &expected,
                weights.rows(),
                tolerance,
                &format!("{dtype}, {count} rows"),
            );
        }
    }

    // Here only the input of the down projection is out of range.
    let (shape, types) = (ExpertShape { experts: 3, used: 2, hidden: WIDTH, width: WIDTH }, [DType::F16; 3]);
    let stacks =
        types.map(|dtype| random.matrix(dtype, shape.experts * WIDTH, WIDTH).pieces(WIDTH).collect());
    let (x, scores) =
        (rows(&mut random, MANY_ROWS, &[1e3, 1.0]), random.values(MANY_ROWS * shape.experts, 1.0));
    let (found, expected) = (
        mixture(backend, shape, &stacks, [&x, &scores]),
        mixture(&mut Scalar, shape, &stacks, [&x, &scores]),
    );
    assert_rows_close(&found, &expected, WIDTH, tolerance(arithmetic, &types, MANY_ROWS), "experts");
}
