//! The suite that every back end passes.

use riffle_formats::DType;
use riffle_ops::conformance;

use crate::{device, gpu};

macro_rules! on_the_gpu {
    ($($check:ident),*) => {
        $(#[test]
        #[ignore = "needs a GPU"]
        fn $check() {
            conformance::$check(&mut gpu(&device()));
        })*
    };
}

on_the_gpu!(
    gate_up,
    embedding,
    experts,
    factors,
    bases,
    adjusted_experts,
    row_operations,
    selection,
    attention,
    delta_net,
    commit,
    activation_range
);

#[test]
#[ignore = "needs a GPU"]
fn matmul() {
    let share = std::env::var("RIFFLE_TEST_SHARE").unwrap_or("0/1".into());
    let [first, step] = <[_; 2]>::from(share.split_once('/').unwrap()).map(|number| number.parse().unwrap());
    let device = device();
    let all = if device.extras().native.is_some() { &riffle_gpu::NATIVE_TYPES } else { DType::ALL };
    let types: Vec<_> = all.iter().copied().skip(first).step_by(step).collect();
    assert!(!types.is_empty());
    conformance::matmul_of(&mut gpu(&device), &types);
}
