//! What is Gemma's own: its assistant, its rings of pages, and its keys. The tests of every architecture
//! have the rest. `scripts/gemma_fixtures.py` makes the fixtures.

use riffle_formats::{Checkpoint, Value};
use riffle_model::{Capacity, ModelSpec, Result, StateFormat};
use riffle_ops::{KvFormat, Place, Scalar};
use serde_json::json;

use crate::mtp::golden::{Golden, TOLERANCE, ask};
use crate::run::{self, CAPACITY, assert_identical, copy, cpu, feed, load, place};
use crate::{edit, fixture, mtp, reference};

const NAMES: [&str; 2] = ["gemma4-moe", "gemma4-small"];

fn drafted(model: &str, draft: &str) -> Result<ModelSpec> {
    fixture::read(&fixture::gguf(model))?.exact_draft().with_draft(&Checkpoint::open(&fixture::gguf(draft))?)
}

#[test]
fn assistants_propose_as_in_transformers() {
    for (name, source) in
        NAMES.into_iter().flat_map(|name| [(name, fixture::folder as fn(&str) -> _), (name, fixture::gguf)])
    {
        let draft = format!("{name}-assistant");
        let target = fixture::read(&source(name)).unwrap().exact_draft();
        let spec = target.with_draft(&Checkpoint::open(&source(&draft)).unwrap()).unwrap();
        for mut model in [load(&spec, Scalar), load(&spec, cpu(2))] {
            let error = mtp::reference::worst_error(&Golden::of(&draft, &spec), &mut *model);
            println!("{error:.1e} {}", source(&draft).display());
            assert!(error < TOLERANCE, "{draft} is off by {error}");
        }
    }
}

#[test]
fn an_assistant_changes_no_logit_and_goes_on_from_an_import() {
    for name in NAMES {
        let draft = format!("{name}-assistant");
        let (spec, tokens) = (drafted(name, &draft).unwrap(), run::tokens(0, 60));
        let (golden, mut model, mut other) =
            (Golden::of(&draft, &spec), load(&spec, cpu(2)), load(&spec, cpu(1)));
        let plain =
            feed(&mut *load(&fixture::read(&fixture::gguf(name)).unwrap(), cpu(1)), &tokens, place(0, 0));
        assert_identical(&feed(&mut *model, &tokens, place(0, 0)), &plain, name);
        golden.feed(&mut *model, 0, 0..35);
        copy((&mut *model, 0), (&mut *other, 2), 35, StateFormat::Fp32);
        assert!(golden.error(&mut *other, &[ask(2, 35)]) < TOLERANCE);
    }
}

/// With short steps a ring is three or four pages, and the sequence goes round it several times.
#[test]
fn rings_wrap_with_rejected_rows_and_move_between_sizes() {
    for (name, format) in NAMES.into_iter().zip([KvFormat::Int8, KvFormat::Bf16]) {
        let (spec, tokens) = (fixture::read(&fixture::gguf(name)).unwrap(), run::tokens(0, 300));
        let with_rows = |rows| spec.load(cpu(2), Capacity { rows, ..CAPACITY }, format).unwrap();
        let whole = feed(&mut *with_rows(CAPACITY.rows), &tokens, place(0, 0));
        let (mut models, mut past) = ([with_rows(20), with_rows(64)], 0);
        for turn in 0..12 {
            let ([model, next], slot) = (&mut models, turn % 3);
            let mut logits = feed(&mut **model, &tokens[past..past + 20], place(slot, past));
            let block = [&tokens[past + 20..past + 23], &[0; 5]].concat();
            let verified = feed(&mut **model, &block, Place { speculative: true, ..place(slot, past + 20) });
            model.commit(slot, 3);
            logits.extend_from_slice(&verified[..3]);
            assert_identical(&logits, &whole[past..past + 23], &format!("{name}, turn {turn}"));
            past += 23;
            // Windows are not floats, so this format rounds nothing.
            copy((&mut **model, slot), (&mut **next, (slot + 1) % 3), past, StateFormat::Bf16);
            models.reverse();
        }
    }
}

#[test]
fn a_published_checkpoint_has_older_keys_towers_and_unused_projections() {
    let published = edit::folder("gemma4-moe", |config, tensors| {
        config["per_layer_config"] = json!(null);
        (config["global_head_dim"], config["num_global_key_value_heads"]) = (json!(32), json!(1));
        *config = json!({"model_type": "gemma4", "text_config": config, "vision_config": {"hidden_size": 8}});
        let renamed = tensors
            .iter()
            .map(|(name, tensor)| (name.replace("model.", "model.language_model."), tensor.clone()));
        *tensors = renamed.chain([("model.vision_tower.std_bias".into(), edit::zeros(&[8]))]).collect();
    });
    assert!(reference::worst_error("gemma4-moe", published.spec(), Scalar) < TOLERANCE);
    assert!(!published.spec().expects_tower());
    let unused = edit::gguf("gemma4-small", |_, tensors| {
        _ = tensors.insert("blk.5.attn_k.weight".into(), edit::zeros(&[64, 32]))
    });
    assert!(reference::worst_error("gemma4-small", unused.spec(), Scalar) < TOLERANCE);
}

#[test]
fn what_would_not_run_correctly_is_refused_by_name() {
    for (key, value, problem) in [
        ("attention.shared_kv_layers", Value::U32(5), "leaves a kind of layer without keys and values"),
        (
            "attention.sliding_window_pattern",
            Value::Array(vec![Value::Bool(true)]),
            "has 1 entries for 6 layers",
        ),
        (
            "feed_forward_length",
            Value::Array(vec![Value::U32(32)]),
            "should have a size for each of 6 layers",
        ),
        ("attention.head_count_kv", Value::U32(3), "is 3, which does not divide the 4 heads"),
        ("rope.dimension_count_swa", Value::U32(8), "is 8, but only 16 is supported"),
    ] {
        let key = format!("gemma4.{key}");
        edit::gguf("gemma4-small", |keys, _| _ = keys.insert(&key, value))
            .is_refused(&format!("key {key} {problem}"));
    }
    edit::gguf("gemma4-moe", |_, tensors| _ = tensors.remove("rope_freqs.weight"))
        .is_refused("rope_freqs.weight is missing");
    edit::folder("gemma4-moe", |config, _| config["use_bidirectional_attention"] = json!("all"))
        .is_refused(r#"key use_bidirectional_attention is "all""#);
    edit::gguf("gemma4-moe-assistant", |_, _| ())
        .is_refused("a Gemma 4 assistant draft, not a language model");
    edit::folder("gemma4-moe-assistant", |_, _| ())
        .is_refused("a Gemma 4 assistant draft, not a language model");
    let message = drafted("qwen35", "gemma4-moe-assistant").unwrap_err().to_string();
    assert_eq!(message, "tensor blk.0.attn_q.weight has 4 heads of 16, which cannot read the model's keys");
}
