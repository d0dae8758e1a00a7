//! Matrices whose values are not just their stored ones: they have factors, or a Hadamard rotation of their input.

use std::sync::Arc;

use riffle_formats::{DType, HadamardRotation, Regrouping, Tensor};

use super::products::{MANY_ROWS, check_products, looked_up, mixture, reference_product, tolerance};
use super::{MAX_ROWS, Random, assert_close, buffer_of};
use crate::{Backend, ExpertShape, Role, Scalar};

fn rotation(random: &mut Random, regrouping: Regrouping, block: usize) -> Arc<HadamardRotation> {
    let width = regrouping.groups * regrouping.rounds * regrouping.head_dim;
    HadamardRotation { regrouping, scales: random.values(width, 1.0), block }.into()
}

pub fn factors<B: Backend>(backend: &mut B) {
    let mut random = Random::new(12);
    for (dtype, rows, count) in [(DType::F32, 37, 37), (DType::Q4_K, 37, 1), (DType::F32, 300, 3)] {
        let mut factors = random.values(count, 3.0);
        factors[1..].iter_mut().take(1).for_each(|factor| *factor = 0.0);
        let weights = random.matrix(dtype, rows, 512).scaled(&factors);
        check_products(backend, &weights, &random.whole_bytes(MANY_ROWS, 512), &[1, 5], "scaled");
        check_look_ups(backend, &weights);
    }
}

pub fn bases<B: Backend>(backend: &mut B) {
    let mut random = Random::new(13);
    let grouped = Regrouping { groups: 2, rounds: 3, head_dim: 32 };
    for (regrouping, block) in
        [(Regrouping::none(75), 1), (Regrouping::none(24), 8), (grouped, 64), (Regrouping::none(2048), 1024)]
    {
        let rotation = rotation(&mut random, regrouping, block);
        let width = rotation.scales.len();
        let weights = random.matrix(DType::F32, 37, width).with_rotation(rotation);
        check_products(backend, &weights, &random.values(MANY_ROWS * width, 1.0), &[1, 5], "turned");
        check_look_ups(backend, &weights);
    }

    // One call, whose matrices do not all see the same input. Turned, that is no longer whole bytes.
    let (plain, turned) =
        (random.matrix(DType::Q4_K, 40, 256), rotation(&mut random, Regrouping::none(256), 128));
    let weights = [plain.with_rotation(turned.clone()), plain.clone(), plain.with_rotation(turned)];
    let [a, b, c] = &[0, 1, 2].map(|index| backend.matrix(&weights[index..=index], Role::Product).unwrap());
    let (x, mut outputs) =
        (random.whole_bytes(3, 256), [(); 3].map(|()| backend.buffer(MAX_ROWS, 40).unwrap()));
    let (input, [first, second, third]) = (buffer_of(backend, 256, &x), &mut outputs);
    backend.matmul(&input, &mut [(a, first), (b, second), (c, third)]);
    for (weights, out) in weights.iter().zip(&outputs) {
        assert_close(&backend.read(out).unwrap(), &reference_product(weights, &x), 1e-2, "mixed bases");
    }
}

pub fn adjusted_experts<B: Backend>(backend: &mut B) {
    let (mut random, shape) = (Random::new(14), ExpertShape { experts: 5, used: 2, hidden: 64, width: 32 });
    let [wide, narrow] = [64, 32].map(|width| rotation(&mut random, Regrouping::none(width), 32));
    let stacks = [(32, &wide), (32, &wide), (64, &narrow)].map(|(rows, rotation)| {
        let all = random.matrix(DType::F32, shape.experts * rows, rotation.scales.len());
        all.scaled(&random.values(shape.experts, 2.0)).with_rotation(rotation.clone()).pieces(rows).collect()
    });
    for rows in [1, 50] {
        let inputs = [shape.hidden, shape.experts].map(|width| random.values(rows * width, 1.0));
        let inputs = [&inputs[0][..], &inputs[1]];
        let (found, expected) =
            (mixture(backend, shape, &stacks, inputs), mixture(&mut Scalar, shape, &stacks, inputs));
        assert_close(
            &found,
            &expected,
            tolerance(backend.arithmetic(), &[DType::F32], rows),
            "adjusted experts",
        );
    }
}

fn check_look_ups<B: Backend>(backend: &mut B, weights: &Tensor) {
    for role in [Role::Lookup, Role::Product] {
        let [found, expected] = looked_up(backend, weights, role);
        assert_close(&found, &expected, 1e-6, &format!("{weights:?} {role:?}"));
    }
}
