//! Logits against those of transformers.

use riffle_formats::{Gguf, Value};
use riffle_model::ModelSpec;
use riffle_ops::{Backend, Scalar, Step};
use serde_json::json;

use crate::run::{self, cpu, load, place};
use crate::{edit, fixture};

/// Logits have a spread of about 1, and both sides round to 32 bits through a few hundred sums.
pub const TOLERANCE: f32 = 5e-5;

pub fn worst_error(name: &str, spec: &ModelSpec, backend: impl Backend) -> f32 {
    errors(name, spec, backend).into_iter().fold(0.0, f32::max)
}

pub fn errors(name: &str, spec: &ModelSpec, backend: impl Backend) -> Vec<f32> {
    let expected = Gguf::open(&fixture::folder(name).join("expected.gguf")).unwrap();
    let [tokens, positions] = ["tokens", "positions"].map(|key| -> Vec<u32> {
        expected.metadata().integers(key).unwrap().unwrap().into_iter().map(|value| value as u32).collect()
    });
    let mut step = Step::default();
    step.push(&tokens, place(1, 0), tokens.len());
    step.positions_mut().copy_from_slice(positions.as_chunks().0);

    let found = run::forward(&mut *load(spec, backend), &step).concat();
    let expected = expected.tensors()["logits"].to_f32();
    assert_eq!(found.len(), expected.len());
    found.iter().zip(expected).map(|(found, expected)| (found - expected).abs()).collect()
}

fn matches_from_both_sources<B: Backend>(backend: impl Fn() -> B) {
    for &name in fixture::NAMES {
        for path in [fixture::folder(name), fixture::gguf(name)] {
            let error = worst_error(name, &fixture::read(&path).unwrap(), backend());
            println!("{error:.1e} {}", path.display());
            assert!(error < TOLERANCE, "{} is off by {error}", path.display());
        }
    }
}

#[test]
fn scalar_matches_transformers() {
    matches_from_both_sources(|| Scalar);
}

#[test]
fn cpu_matches_transformers() {
    matches_from_both_sources(|| cpu(2));
}

#[test]
fn a_config_may_give_the_interval_and_the_rope_keys_of_transformers_4() {
    let old = edit::folder("qwen35", |config, _| {
        config["layer_types"] = json!(null);
        config["full_attention_interval"] = json!(2);
        config["rope_parameters"] = json!(null);
        config["rope_scaling"] = json!({"rope_type": "default", "mrope_section": [4, 3, 1]});
        config["rope_theta"] = json!(200);
        config["partial_rotary_factor"] = json!(0.5);
    });
    assert!(worst_error("qwen35", old.spec(), Scalar) < TOLERANCE);
}

#[test]
fn a_gguf_may_give_its_linear_scaling_in_the_old_key() {
    let old = edit::gguf("llama-ragged", |keys, _| {
        keys.remove("llama.rope.scaling.type");
        let factor = keys.remove("llama.rope.scaling.factor").unwrap();
        keys.insert("llama.rope.scale_linear", factor);
    });
    assert!(worst_error("llama-ragged", old.spec(), Scalar) < TOLERANCE);
}

#[test]
fn a_factor_without_scaling_is_ignored() {
    let unscaled = edit::gguf("qwen35", |keys, _| {
        keys.insert("qwen35.rope.scaling.type", Value::String("none".into()));
        keys.insert("qwen35.rope.scaling.factor", Value::F32(4.0));
    });
    assert!(worst_error("qwen35", unscaled.spec(), Scalar) < TOLERANCE);
}

#[test]
fn an_output_matrix_in_the_file_wins_over_tying() {
    let both = edit::folder("llama", |config, _| config["tie_word_embeddings"] = json!(true));
    assert!(worst_error("llama", both.spec(), Scalar) < TOLERANCE);
}
