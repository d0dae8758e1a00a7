//! A draft that does not fit its target, or cannot be run correctly, gets one line naming the key or tensor.

use std::fs;

use riffle_formats::{Checkpoint, Value};
use serde_json::json;

use super::{edited_folder, edited_gguf, with_draft};
use crate::edit::zeros;
use crate::fixture;

#[test]
fn keys_of_a_config() {
    let (two, spark) = ("dflash2", "dspark-masks");
    for (name, key, value, problem) in [
        (two, "hidden_size", json!(64), "hidden_size is 64, but the model has 32: this is another model's"),
        (two, "vocab_size", json!(51), "vocab_size is 51, but the model has 50"),
        (two, "num_target_layers", json!(64), "num_target_layers is 64, but the model has 4"),
        (two, "dflash_config.target_layer_ids", json!([4, 0]), "has 4, but the model's layers are 0 to 3"),
        (two, "dflash_config.target_layer_ids", json!(null), "target_layer_ids is missing"),
        (two, "dflash_config.target_layer_ids", json!([1]), "fc.weight has shape [32, 64]"),
        (two, "dflash_config.mask_token_id", json!(50), "mask_token_id is 50, but should be from 0 to 49"),
        (two, "dflash_config.block_size", json!(1), "block_size is 1, but should be from 2"),
        (two, "dflash_config.conv_group_size", json!(5), "conv_group_size is 5, which does not divide"),
        (two, "dflash_config.selector_top_k", json!(0), "selector_top_k is 0"),
        (two, "dflash_config.output_multiplier", json!(0.5), "output_multiplier is 0.5"),
        (two, "final_logit_softcapping", json!(30), "final_logit_softcapping is 30"),
        (two, "rope_parameters.rope_type", json!("yarn"), r#"rope_parameters.rope_type is "yarn""#),
        (two, "layer_types", json!(["full_attention"]), "layer_types has 1 entries for 2 layers"),
        (two, "layer_types", json!(["full_attention", "chunked"]), r#"layer_types is "chunked""#),
        (two, "sliding_window", json!(0), "sliding_window is 0"),
        (
            spark,
            "transformer_layer_config.hidden_size",
            json!(8),
            "transformer_layer_config.hidden_size is 8",
        ),
        (spark, "aux_hidden_state_layer_ids", json!([0, 1]), "has 0, but the model's layers are 1 to 4"),
        (spark, "markov_head_type", json!("rnn"), r#"markov_head_type is "rnn""#),
    ] {
        edited_folder(name, |config, _| *key.split('.').fold(config, |group, name| &mut group[name]) = value)
            .is_refused(problem);
    }
}

#[test]
fn keys_of_a_gguf() {
    let list = |value: Value, count| Value::Array(vec![value; count]);
    for (key, value, problem) in [
        ("general.architecture", Value::String("dspark".into()), "Prism's draft, which is not supported"),
        ("dflash.embedding_length", Value::I64(5120), "is 5120, but the model has 32"),
        ("dflash.target_layers", list(Value::I64(5), 2), "has 5, but the model's layers are 1 to 4"),
        ("dflash.attention.sliding_window_pattern", list(Value::Bool(true), 3), "has 3 entries for 2 layers"),
        ("dflash.logit_scale", Value::F32(0.5), "dflash.logit_scale is 0.5"),
        ("dflash.rope.scaling.type", Value::String("yarn".into()), r#"is "yarn""#),
        ("tokenizer.ggml.tokens", list(Value::String("a".into()), 9), "has 9 entries, but the model has 50"),
    ] {
        edited_gguf("dflash2", |keys, _| _ = keys.insert(key, value)).is_refused(problem);
    }
}

#[test]
fn tensors() {
    edited_gguf("dflash2", |_, tensors| _ = tensors.remove("blk.1.ffn_conv_base"))
        .is_refused("tensor blk.1.ffn_conv_base is missing");
    edited_gguf("dflash2", |_, tensors| {
        _ = tensors.insert("selector_successor.weight".into(), zeros(&[49, 32]))
    })
    .is_refused("tensor selector_successor.weight has shape [49, 32]");
    edited_gguf("dflash", |_, tensors| _ = tensors.insert("blk.0.attn_sinks.weight".into(), zeros(&[4])))
        .is_refused("tensor blk.0.attn_sinks.weight has no place in a dflash draft");
    // Editing leaves out `d2t`.
    edited_gguf("dspark", |_, _| {}).is_refused("has shape [40, 32]");
}

#[test]
fn a_trimmed_vocabulary_must_name_distinct_tokens() {
    let path = fixture::gguf("dspark");
    let tokens = Checkpoint::open(&path).unwrap().integers()["d2t"].values();
    let table: Vec<u8> = tokens.iter().flat_map(|token| token.to_le_bytes()).collect();
    let mut bytes = fs::read(&path).unwrap();
    let start = bytes.windows(table.len()).position(|window| window == table).unwrap();
    for (first, problem) in [(tokens[1], "twice"), (50, "holds 50,"), (-1, "holds -1,")] {
        bytes[start..][..8].copy_from_slice(&first.to_le_bytes());
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &bytes).unwrap();
        let message = with_draft(file.path()).unwrap_err().to_string();
        assert!(message.starts_with("tensor d2t") && message.contains(problem), "{message}");
    }
}

#[test]
fn a_model_is_not_a_draft_and_a_draft_is_not_a_model() {
    for path in [fixture::folder, fixture::gguf] {
        let message = with_draft(&path("llama")).unwrap_err().to_string();
        assert!(message.starts_with("this is not a draft"), "{message}");
        let message = fixture::read(&path("dflash2")).unwrap_err().to_string();
        assert!(message.starts_with("this is a DFlash or DSpark draft, not a language model"), "{message}");
    }
}
