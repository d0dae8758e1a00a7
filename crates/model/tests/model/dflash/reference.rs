//! Candidates, scores and proposals against those of `dflash` and `speculators`.

use riffle_formats::{Gguf, Value};
use riffle_model::ModelSpec;
use riffle_ops::{Backend, Place, Scalar};
use serde_json::json;

use super::{NAMES, drafted, edited_folder, edited_gguf, propose, ranking, with_draft};
use crate::edit::Edited;
use crate::fixture;
use crate::run::{Logits, assert_identical, cpu, feed, load, place};

/// The target's own: scores have a spread of about 1, and pass through only two more layers.
const TOLERANCE: f32 = 5e-5;
const MOST_CANDIDATES: usize = 32;

/// Each round's scores beside upstream's. Between rounds the target checks eight rows, and keeps some.
fn rounds(name: &str, spec: &ModelSpec, backend: impl Backend) -> Vec<(Logits, Logits)> {
    let expected = Gguf::open(&fixture::folder(name).join("expected.gguf")).unwrap();
    let [tokens, anchors, rows] = ["tokens", "anchors", "rows"].map(|key| -> Vec<usize> {
        expected.metadata().integers(key).unwrap().unwrap().into_iter().map(|value| value as usize).collect()
    });
    let tokens: Vec<u32> = tokens.into_iter().map(|token| token as u32).collect();
    let model = &mut *load(spec, backend);
    let mut past = anchors[0] - 2;
    feed(model, &tokens[..past], place(1, 0));
    let round = |(anchor, rows): (usize, usize)| {
        let mut checked = tokens[past..past + 8].to_vec();
        checked[anchor - past..].iter_mut().for_each(|rejected| *rejected = (*rejected + 1) % 50);
        feed(model, &checked, Place { speculative: true, ..place(1, past) });
        model.commit(1, anchor - past);
        past = anchor;
        let found = propose(model, &[(tokens[anchor], rows, place(1, anchor))], usize::MAX).remove(0);
        (found, expected.tensors()[&format!("scores.{anchor}")].to_f32().chunks(50).map(Vec::from).collect())
    };
    anchors.into_iter().zip(rows).map(round).collect()
}

#[track_caller]
pub fn assert_matches(name: &str, spec: &ModelSpec, backend: impl Backend) {
    let mut worst = 0f32;
    for (round, (found, expected)) in rounds(name, &spec.exact_draft(), backend).iter().enumerate() {
        assert_eq!(found.len(), expected.len(), "{name}: proposals in round {round}");
        for (found, expected) in found.iter().zip(expected) {
            let mut best = ranking(expected);
            best.truncate(MOST_CANDIDATES);
            assert_eq!(ranking(found)[0], best[0], "{name}: a proposal in round {round}");
            assert_eq!(ranking(found).len(), best.len(), "{name}: candidates in round {round}");
            // A candidate that was not offered is infinitely wrong.
            worst = best.iter().map(|&token| (found[token] - expected[token]).abs()).fold(worst, f32::max);
        }
    }
    println!("{worst:.1e} {name}");
    assert!(worst < TOLERANCE, "{name} is off by {worst}");
}

fn matches_from_both_sources<B: Backend>(backend: impl Fn() -> B) {
    for name in NAMES {
        for path in [fixture::folder(name), fixture::gguf(name)] {
            assert_matches(name, &with_draft(&path).unwrap(), backend());
        }
    }
}

#[test]
fn scalar_matches_upstream() {
    matches_from_both_sources(|| Scalar);
}

#[test]
fn cpu_matches_upstream() {
    matches_from_both_sources(|| cpu(2));
}

#[test]
fn quantizing_at_load_is_the_same_as_a_file_with_q4_0_matrices() {
    for name in ["dflash2", "dflash", "dspark-masks"] {
        let quantized = edited_gguf(name, |_, tensors| {
            for (name, tensor) in tensors {
                let is_codebook = name.contains("cessor");
                if tensor.shape().len() == 2 && tensor.columns().is_multiple_of(32) && !is_codebook {
                    *tensor = tensor.converted(riffle_formats::DType::Q4_0).0;
                }
            }
        });
        let scores = |spec: &ModelSpec| -> Logits {
            rounds(name, spec, cpu(2)).into_iter().flat_map(|(found, _)| found).collect()
        };
        let at_load = scores(&drafted(name));
        assert_identical(&at_load, &scores(&quantized.spec().exact_draft()), name);
        assert_ne!(at_load, scores(&drafted(name).exact_draft()), "{name}");
    }
}

fn in_the_schema_of_speculators(name: &str) -> Edited {
    edited_folder(name, |config, _| {
        let mut layers = config.take();
        *config = layers["dflash_config"].take();
        if config["block_size"].is_null() {
            config["block_size"] = layers["block_size"].take();
        }
        config["target_layer_ids"] = json!(null);
        config["aux_hidden_state_layer_ids"] = json!([3, 1]);
        config["sliding_window_non_causal"] = json!(layers["is_causal"].take() == json!(false));
        config["transformer_layer_config"] = layers;
    })
}

#[test]
fn dflash_may_come_in_the_schema_of_speculators() {
    for name in ["dflash2", "dflash"] {
        assert_matches(name, in_the_schema_of_speculators(name).spec(), Scalar);
    }
}

#[test]
fn dspark_may_come_in_the_schema_of_dflash() {
    let flat = edited_folder("dspark-masks", |config, _| {
        *config = config["transformer_layer_config"].take();
        config["dflash_config"] = json!({"block_size": 4, "mask_token_id": 47, "target_layer_ids": [2, 0], "sample_from_anchor": false});
    });
    assert_matches("dspark-masks", flat.spec(), Scalar);
}

#[test]
fn older_spellings_are_read() {
    let folder = edited_folder("dflash2", |config, tensors| {
        config["rope_theta"] = config["rope_parameters"].take()["rope_theta"].take();
        for name in ["predecessor", "successor"].map(|side| format!("candidate_selector.{side}_codebook")) {
            let codebook = tensors.remove(&name).unwrap();
            tensors.insert(name + ".weight", codebook);
        }
    });
    assert_matches("dflash2", folder.spec(), Scalar);
    let gguf = edited_gguf("dflash2", |keys, _| {
        keys.remove("tokenizer.ggml.mask_token_id");
        keys.insert("dflash.mask_token_id", Value::I64(47));
    });
    assert_matches("dflash2", gguf.spec(), Scalar);
}
