//! YaRN, from a file's keys and for a context beyond the trained one, against transformers.

use riffle_formats::{Checkpoint, Metadata, Value};
use riffle_model::ModelSpec;
use riffle_ops::{KvFormat, Scalar, Step};
use serde_json::{Value as Json, json};

use crate::edit::{self, Edited};
use crate::fixture;
use crate::reference::{TOLERANCE, worst_error};
use crate::run::{self, assert_identical, cpu, load, place, scalar_logits};

/// Has the paper's settings, and a factor of 4 over 512 tokens.
const PLAIN: &str = "qwen3-yarn";
/// Has its own betas and attention factor, with partial rotary and M-RoPE.
const TUNED: &str = "qwen35-yarn";

#[track_caller]
fn assert_matches(name: &str, spec: &ModelSpec) {
    let error = worst_error(name, spec, Scalar).max(worst_error(name, spec, cpu(2)));
    println!("{error:.1e} {name}");
    assert!(error < TOLERANCE, "{name} is off by {error}");
}

fn with_parameters(name: &str, changes: Json) -> Edited {
    edit::folder(name, |config, _| {
        config["rope_parameters"].as_object_mut().unwrap().extend(changes.as_object().unwrap().clone())
    })
}

fn with_scaling_keys(changes: &[(&str, Value)]) -> Edited {
    edit::gguf(PLAIN, |keys, _| {
        changes.iter().for_each(|(key, value)| _ = keys.insert(format!("qwen3.rope.{key}"), value.clone()))
    })
}

#[test]
fn a_files_keys_give_the_logits_of_transformers_and_lengthen_its_context() {
    // No GGUF can say `mscale` or `truncate`.
    for (name, has_gguf, context) in [(PLAIN, true, 2048), (TUNED, true, 768), ("llama-yarn", false, 512)] {
        for path in [fixture::folder(name)].into_iter().chain(has_gguf.then(|| fixture::gguf(name))) {
            let spec = fixture::read(&path).unwrap();
            assert_matches(name, &spec);
            assert_eq!(spec.context(), context);
        }
    }
}

#[test]
fn a_longer_context_turns_it_on_and_the_trained_one_does_not() {
    let folder = with_parameters(PLAIN, json!({"rope_type": "default"}));
    let gguf = with_scaling_keys(&[("scaling.type", Value::String("none".into()))]);
    for spec in [folder.spec(), gguf.spec()] {
        assert!(worst_error(PLAIN, spec, Scalar) > 0.1, "the scaling is being tested");
        assert_eq!(spec.with_context(512).unwrap().yarn_factor(), None);
        let longer = spec.with_context(2048).unwrap();
        assert_eq!((longer.yarn_factor(), longer.context()), (Some(4.0), 512));
        assert_matches(PLAIN, &longer);
    }
}

#[test]
fn a_files_own_factor_is_raised_but_never_lowered() {
    let halved = edit::gguf(TUNED, |keys, _| _ = keys.insert("qwen35.rope.scaling.factor", Value::F32(2.0)));
    assert_eq!(halved.spec().with_context(100).unwrap().yarn_factor(), Some(2.0));
    assert_matches(TUNED, &halved.spec().with_context(768).unwrap());
}

#[test]
fn gemma_and_models_with_another_scaling_are_left_alone() {
    for name in ["llama", "llama-ragged", "gemma4-small"] {
        for path in [fixture::folder(name), fixture::gguf(name)] {
            assert_eq!(
                fixture::read(&path).unwrap().with_context(4096).unwrap().yarn_factor(),
                None,
                "{name}"
            );
        }
    }
}

#[test]
fn the_keys_may_be_spelled_as_people_add_them() {
    let added = |config: &mut Json, _: &mut _| {
        config["rope_parameters"] = json!({"rope_type": "default", "rope_theta": 200.0});
        config["rope_scaling"] = json!({"type": "yarn", "factor": 4, "beta_fast": 0, "mscale": 0.5});
    };
    assert_matches(PLAIN, edit::folder(PLAIN, added).spec());
    let implied = edit::folder(PLAIN, |config, _| {
        (config["max_position_embeddings"], config["rope_parameters"]["factor"]) = (json!(2048), json!(null))
    });
    assert_matches(PLAIN, implied.spec());
    let half = (1.0 + 0.1 * 4f32.ln()) / 2.0;
    assert_matches(PLAIN, with_parameters(PLAIN, json!({"attention_factor": half, "attn_factor": 2})).spec());
    let keys = [("scaling.yarn_attn_factor", Value::F32(half)), ("scaling.attn_factor", Value::F32(2.0))];
    assert_matches(PLAIN, with_scaling_keys(&keys).spec());
}

#[test]
fn keys_that_cannot_be_obeyed_are_refused_by_name() {
    for (key, value, problem) in [
        ("factor", -1.0, "is -1, but should be a positive number"),
        ("beta_slow", -1.0, "is -1"),
        ("attention_factor", 0.0, "is 0"),
        ("extrapolation_factor", 0.5, "is 0.5, but only 1 is supported"),
        ("rope_theta", 1.0, "should be greater than 1"),
    ] {
        with_parameters(PLAIN, json!({key: value}))
            .is_refused(&format!("key rope_parameters.{key} {problem}"));
    }
    for (key, value, problem) in [
        ("scaling.original_context_length", Value::U32(0), "is 0, but should be from 1"),
        ("scaling.yarn_ext_factor", Value::F32(0.0), "is 0, but only 1 is supported"),
        ("scaling.yarn_log_multiplier", Value::F32(0.5), "is 0.5, but only 0 is supported"),
    ] {
        with_scaling_keys(&[(key, value)]).is_refused(&format!("key qwen3.rope.{key} {problem}"));
    }
}

#[test]
fn a_window_longer_than_the_trained_context_counts_once_the_context_passes_it() {
    let short = edit::folder("qwen2-sliding", |config, _| config["max_position_embeddings"] = json!(8));
    let window_bytes = |spec: &ModelSpec| spec.state_size(&Scalar, KvFormat::F32).window_bytes;
    assert!(window_bytes(short.spec()) == 0 && window_bytes(&short.spec().with_context(40).unwrap()) > 0);
}

#[test]
fn a_context_is_never_scaled_past_a_window_that_a_gguf_states() {
    let with_window = |window| {
        edit::gguf(PLAIN, |keys, _| {
            keys.insert("qwen3.attention.sliding_window", Value::U32(window));
        })
    };
    with_window(1024).is_refused("key qwen3.attention.sliding_window asks for a window");
    assert_eq!(with_window(2048).spec().with_context(4096).unwrap().yarn_factor(), Some(4.0));
}

#[test]
fn an_mtp_layer_is_scaled_with_its_model_wherever_it_comes_from() {
    let add_yarn = |keys: &mut Metadata, _: &mut _| {
        keys.insert("qwen35.rope.scaling.type", Value::String("yarn".into()));
        keys.insert("qwen35.rope.scaling.factor", Value::F32(4.0));
    };
    let (keyed, plain) = (edit::gguf("mtp", add_yarn), fixture::read(&fixture::gguf("mtp")).unwrap());
    let sidecar = Checkpoint::open(&fixture::folder("mtp").join("sidecar.gguf")).unwrap();
    let longer = plain.with_context(keyed.spec().context()).unwrap();
    assert_identical(&scalar_logits(&longer), &scalar_logits(keyed.spec()), "the model");
    // A page holds the layer's keys too.
    let page = |spec: ModelSpec| {
        let (mut model, mut step) = (load(&spec, Scalar), Step::default());
        step.push(&run::tokens(0, 32), place(0, 0), 1);
        run::forward(&mut *model, &step);
        let mut page = vec![0; model.page_bytes()];
        model.export_page(0, &mut page).unwrap();
        page
    };
    let expected = page(keyed.spec().with_mtp().unwrap().unwrap());
    for spec in [keyed.spec(), &longer] {
        assert!(page(spec.with_draft(&sidecar).unwrap()) == expected);
    }
    assert!(
        page(plain.with_mtp().unwrap().unwrap().with_context(keyed.spec().context()).unwrap()) == expected
    );
}
