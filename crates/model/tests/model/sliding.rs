//! Sliding windows in the usual decoder. Gemma's tests have more on the rings themselves.

use riffle_model::{Capacity, StateFormat};
use riffle_ops::{KvFormat, Place, Scalar, Step};
use serde_json::json;

use crate::reference::{TOLERANCE, worst_error};
use crate::run::{self, CAPACITY, assert_identical, copy, cpu, feed, place};
use crate::{edit, fixture};

const NAME: &str = "qwen2-sliding";

#[test]
fn the_layers_that_slide_are_listed_or_counted_as_in_transformers() {
    let counted = edit::folder(NAME, |config, _| config["layer_types"] = json!(null));
    for spec in [&fixture::read(&fixture::folder(NAME)).unwrap(), counted.spec()] {
        assert!(worst_error(NAME, spec, Scalar).max(worst_error(NAME, spec, cpu(2))) < TOLERANCE);
    }
    let unused = edit::folder(NAME, |config, _| {
        (config["layer_types"], config["use_sliding_window"]) = (json!(null), json!(false))
    });
    assert!(worst_error(NAME, unused.spec(), Scalar) > 0.1, "the window is being tested");
    assert_eq!(unused.spec().state_size(&Scalar, KvFormat::F32).window_bytes, 0);
    edit::folder(NAME, |config, _| config["use_sliding_window"] = json!(false))
        .is_refused("key layer_types has sliding layers, but no sliding_window is in use");
    edit::folder(NAME, |config, _| config["sliding_window"] = json!(null))
        .is_refused("key sliding_window is missing");
}

#[test]
fn a_window_survives_chunks_rejected_rows_and_exports() {
    let (spec, tokens) = (fixture::read(&fixture::folder(NAME)).unwrap(), run::tokens(0, 300));
    let with_rows = |rows| spec.load(cpu(2), Capacity { rows, ..CAPACITY }, KvFormat::Int8).unwrap();
    let whole = feed(&mut *with_rows(CAPACITY.rows), &tokens, place(0, 0));
    let mut models = [with_rows(20), with_rows(64)];
    for (turn, past) in (0..12 * 23).step_by(23).enumerate() {
        let ([model, next], slot, mut prompt) = (&mut models, turn % 3, Step::default());
        prompt.push(&tokens[past..past + 20], place(slot, past), 0);
        run::forward(&mut **model, &prompt);
        let block = [&tokens[past + 20..past + 23], &[0; 5]].concat();
        let verified = feed(&mut **model, &block, Place { speculative: true, ..place(slot, past + 20) });
        model.commit(slot, 3);
        assert_identical(&verified[..3], &whole[past + 20..past + 23], &format!("turn {turn}"));
        copy((&mut **model, slot), (&mut **next, (slot + 1) % 3), past + 23, StateFormat::Bf16);
        models.reverse();
    }
}
