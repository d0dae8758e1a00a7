use riffle_formats::{DType, Tensor};

use super::{MAX_ROWS, Random, assert_close, assert_same_bits, buffer_of};
use crate::{Backend, ExpertShape, Mlp, Role, Scalar};

/// A few hundred roundings of 2⁻²⁴ each, which is what summing a long row costs.
const FLOAT_SUMS: f32 = 2e-5;

/// `[matrix · x, start + matrix · x]`
fn products<B: Backend>(backend: &mut B, weights: &Tensor, x: &[f32], start: &[f32]) -> [Vec<f32>; 2] {
    let matrix = backend.matrix(std::slice::from_ref(weights), Role::Product).unwrap();
    let x = buffer_of(backend, weights.columns(), x);
    let [mut first, mut second, mut sum] = [(); 3].map(|()| buffer_of(backend, weights.rows(), start));
    backend.matmul(&x, &mut [(&matrix, &mut first), (&matrix, &mut second)]);
    backend.matmul_add(&x, &matrix, &mut sum);
    let [first, second, sum] = [first, second, sum].map(|buffer| backend.read(&buffer).unwrap());
    assert_same_bits(&first, &second, "two products of one call");
    [first, sum]
}

/// Every type, at and around the edges of any likely tile, with the same bits for every row count.
pub fn matmul<B: Backend>(backend: &mut B) {
    const ROWS: usize = 41;
    let mut random = Random::new(1);
    for &dtype in DType::ALL {
        let block = dtype.block_len();
        let long = (1024 + 7usize).next_multiple_of(block);
        for (outputs, inputs) in
            [(1, block), (15, 3 * block), (16, 256), (17, 512), (32, 256), (33, long), (97, 256)]
        {
            let case = format!("{dtype} [{outputs}, {inputs}]");
            let weights = random.matrix(dtype, outputs, inputs);
            let (x, start) = (random.whole_bytes(ROWS, inputs), random.values(ROWS * outputs, 1.0));
            let all = products(backend, &weights, &x, &start);
            for (actual, expected) in all.iter().zip(products(&mut Scalar, &weights, &x, &start)) {
                assert_close(actual, &expected, FLOAT_SUMS, &case);
            }
            for rows in (0..=19).chain([24, 25, 32, 33]) {
                let skipped = ROWS - rows;
                let some = products(backend, &weights, &x[skipped * inputs..], &start[skipped * outputs..]);
                for (some, all) in some.iter().zip(&all) {
                    assert_same_bits(some, &all[skipped * outputs..], &format!("{case}, {rows} rows"));
                }
            }
        }
        rounding_stays_within_half_a_step(backend, &random.matrix(dtype, 20, 512), &mut random);
    }
}

/// Activations may be rounded to 8 bits, in blocks no larger than the weights' own.
fn rounding_stays_within_half_a_step<B: Backend>(backend: &mut B, weights: &Tensor, random: &mut Random) {
    let block = weights.dtype().block_len();
    let peaks = [0.0, 1e-3, 1.0, 50.0];
    let x: Vec<_> = (0..512 / block).flat_map(|index| random.values(block, peaks[(index + 3) % 4])).collect();
    let start = vec![0.0; weights.rows()];
    let ([actual, _], [expected, _]) =
        (products(backend, weights, &x, &start), products(&mut Scalar, weights, &x, &start));
    let half_step = |x: &[f32]| x.iter().fold(0f32, |peak, x| peak.max(x.abs())) / 254.0;
    for (row, weights_row) in weights.to_f32().chunks(512).enumerate() {
        // Independent roundings add in squares; five times their root sum is over eight deviations.
        let squares = weights_row.chunks(block).zip(x.chunks(block));
        let variance: f32 =
            squares.map(|(w, x)| half_step(x).powi(2) * w.iter().map(|w| w * w).sum::<f32>()).sum();
        assert!((actual[row] - expected[row]).abs() <= 5.0 * variance.sqrt(), "{weights:?}, row {row}");
    }
}

/// Look-ups give the stored weights exactly, also from a table that serves as a matrix.
pub fn embedding<B: Backend>(backend: &mut B) {
    let mut random = Random::new(2);
    let tokens = [36, 0, 15, 16, 31, 32, 0];
    for (&dtype, role) in DType::ALL.iter().flat_map(|dtype| [(dtype, Role::Lookup), (dtype, Role::Product)])
    {
        let weights = random.matrix(dtype, 37, 3 * dtype.block_len().max(25));
        let table = backend.matrix(std::slice::from_ref(&weights), role).unwrap();
        let mut out = backend.buffer(MAX_ROWS, weights.columns()).unwrap();
        backend.embed(&tokens, &table, &mut out);
        let rows =
            tokens.iter().flat_map(|&token| weights.slice_rows(token as usize..token as usize + 1).to_f32());
        assert_eq!(backend.read(&out).unwrap(), rows.collect::<Vec<_>>(), "{dtype} {role:?}");
    }
}

pub fn experts<B: Backend>(backend: &mut B) {
    fn run<B: Backend>(
        backend: &mut B,
        shape: ExpertShape,
        stacks: &[Vec<Tensor>; 3],
        rows: [&[f32]; 2],
    ) -> Vec<f32> {
        let [gate, up, down] = stacks.each_ref().map(|stack| backend.matrix(stack, Role::Product).unwrap());
        let mut scratch = backend.expert_scratch(shape).unwrap();
        let [x, mut sum] = [(); 2].map(|()| buffer_of(backend, shape.hidden, rows[0]));
        let scores = buffer_of(backend, shape.experts, rows[1]);
        backend.experts(&x, &scores, &Mlp { gate, up, down }, &mut scratch, &mut sum);
        backend.read(&sum).unwrap()
    }

    const ROWS: usize = 50;
    let mut random = Random::new(3);
    // Only the down projection sees activations that 8 bits cannot hold; it loses about 1/254 of them.
    let cases = [
        ([DType::F32, DType::F16, DType::BF16], 40, 19, FLOAT_SUMS),
        ([DType::Q4_K, DType::IQ2_XS, DType::F32], 256, 33, FLOAT_SUMS),
        ([DType::Q8_0, DType::Q8_0, DType::Q5_1], 96, 64, 1e-2),
    ];
    for (types, hidden, width, tolerance) in cases {
        for (experts, used) in [(1, 1), (7, 3), (40, 8)] {
            let shape = ExpertShape { experts, used, hidden, width };
            let stacks = [(types[0], width, hidden), (types[1], width, hidden), (types[2], hidden, width)]
                .map(|(dtype, rows, columns)| {
                    let all = random.matrix(dtype, experts * rows, columns);
                    (0..experts).map(|expert| all.slice_rows(expert * rows..(expert + 1) * rows)).collect()
                });
            let (x, scores) = (random.whole_bytes(ROWS, hidden), random.values(ROWS * experts, 2.0));
            let case = format!("{types:?} {shape:?}");
            let all = run(backend, shape, &stacks, [&x, &scores]);
            assert_close(&all, &run(&mut Scalar, shape, &stacks, [&x, &scores]), tolerance, &case);
            for rows in [1, 5] {
                let some = run(backend, shape, &stacks, [&x[..rows * hidden], &scores[..rows * experts]]);
                assert_same_bits(&some, &all[..rows * hidden], &case);
            }
        }
    }
}
