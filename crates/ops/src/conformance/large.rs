//! Sizes of the published models, where a back end may cut its work up in ways that small cases miss.

use riffle_formats::DType;

use super::products::{reference_product, tolerance};
use super::{Random, assert_close, buffer_of};
use crate::{
    AttentionShape, Backend, KvFormat, KvInputs, PAGE_TOKENS, Pairing, Place, Reach, Role, Scalar, Step,
};

/// The widest matrix of the 27B.
pub fn long_rows<B: Backend>(backend: &mut B) {
    let mut random = Random::new(11);
    let weights = random.matrix(DType::Q4_K, 9, 17_408);
    let matrix = backend.matrix(std::slice::from_ref(&weights), Role::Product).unwrap();
    for rows in [1, 16, 40] {
        let x = random.whole_bytes(rows, weights.columns());
        let (input, mut out) = (buffer_of(backend, weights.columns(), &x), buffer_of(backend, 9, &[]));
        backend.matmul(&input, &mut [(&matrix, &mut out)]);
        let tolerance = tolerance(backend.arithmetic(), &[DType::Q4_K], rows);
        assert_close(&backend.read(&out).unwrap(), &reference_product(&weights, &x), tolerance, "long rows");
    }
}

/// One row, and then a step of them, at the end of a long context.
pub fn long_attention<B: Backend>(backend: &mut B) {
    const STORED: usize = 256;
    const PAST: usize = 48 * STORED;

    fn run<B: Backend>(backend: &mut B, checked: usize) -> Vec<f32> {
        let (pairing, reach) = (Pairing::Halves, Reach::CAUSAL);
        let shape = AttentionShape {
            heads: 1,
            kv_heads: 1,
            head_dim: 256,
            rotary_pairs: 32,
            pairing,
            gated: false,
            reach,
        };
        let table: Vec<_> = (0..((PAST + STORED) / PAGE_TOKENS) as u32).rev().collect();
        let mut pages = backend.kv_pages(shape, KvFormat::Int8, table.len()).unwrap();
        let (mut out, mut outputs) = (buffer_of(backend, 256, &[]), Vec::new());
        let stores = (0..PAST).step_by(STORED).map(|past| (past, STORED));
        for (past, rows) in stores.chain([(PAST, 1), (PAST, checked)]) {
            let [queries, keys, values, rotations] =
                &[(0, 256), (1, 256), (2, 256), (3, 64)].map(|(seed, width)| {
                    buffer_of(backend, width, &Random::new((past + seed) as u64).values(rows * width, 2.0))
                });
            let (mut step, inputs) =
                (Step::default(), KvInputs { entries: Some([keys, values]), rotations, norms: None });
            step.push(&vec![0; rows], Place { past, pages: &table, slot: 0, tentative: false }, 0);
            if past < PAST {
                backend.store_kv(&step, inputs, &mut pages);
            } else {
                backend.attention(&step, queries, inputs, &mut pages, &mut out);
                outputs.extend(backend.read(&out).unwrap());
            }
        }
        outputs
    }

    // The reference is slow, so it does only the first rows of the step.
    let expected = run(&mut Scalar, 8);
    assert_close(&run(backend, STORED)[..expected.len()], &expected, 4e-3, "a long context");
}
