//! The reference has to keep the promises that the suite checks beyond closeness to itself:
//! the same bits however a sequence is cut, moved or committed, and top-k equal to a sort.

use riffle_ops::{Scalar, choose_experts, conformance};

#[test]
fn attention() {
    conformance::attention(&mut Scalar);
}

#[test]
fn delta_net() {
    conformance::delta_net(&mut Scalar);
}

#[test]
fn commit() {
    conformance::commit(&mut Scalar);
}

#[test]
fn selection() {
    conformance::selection(&mut Scalar);
}

#[test]
fn experts_are_chosen_best_first_with_ties_to_the_lower_index() {
    let mut chosen = [(0, 0.0); 3];
    choose_experts(&[0.0, 2f32.ln(), -1.0, 0.0, 5f32.ln()], &mut chosen);
    assert_eq!(
        chosen.map(|(expert, weight)| (expert, (weight * 8000.0).round())),
        [(4, 5e3), (1, 2e3), (0, 1e3)]
    );
}
