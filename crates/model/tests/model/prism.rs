//! A model that is rotated into the Hadamard basis must give the logits of the plain one.

use riffle_formats::{Checkpoint, Metadata, Tensor, Value};
use riffle_ops::Scalar;

use crate::edit::{self, Edited, Tensors};
use crate::fixture;
use crate::mtp::golden::Golden;
use crate::reference::{TOLERANCE, worst_error};
use crate::run::{cpu, load};

const BLOCK: usize = 32;
const EMBEDDING: &str = "token_embd.weight";

fn sign(width: usize, channel: usize) -> f32 {
    if (channel * channel + width) % 7 < 3 { -1.0 } else { 1.0 }
}

/// `H(s ⊙ row)`, straight from the definition.
fn turned(row: &[f32], sign: impl Fn(usize) -> f32) -> Vec<f32> {
    let output = |r: usize| {
        let term =
            |c: usize| (-1f64).powi(((r % BLOCK) & c).count_ones() as i32) * f64::from(sign(c) * row[c]);
        ((r / BLOCK * BLOCK..).take(BLOCK).map(term).sum::<f64>() / (BLOCK as f64).sqrt()) as f32
    };
    (0..row.len()).map(output).collect()
}

fn strings(names: &[&str]) -> Value {
    Value::Array(names.iter().map(|&name| Value::String(name.into())).collect())
}

fn integers(values: impl IntoIterator<Item = i32>) -> Value {
    Value::Array(values.into_iter().map(Value::I32).collect())
}

fn set(keys: &mut Metadata, key: &str, value: Value) {
    keys.insert(format!("prism.hadamard.{key}"), value);
}

/// As Ternary Bonsai 2 is, or with `is_plain` without signs and with the value heads left tiled.
fn rotate(keys: &mut Metadata, tensors: &mut Tensors, is_plain: bool) {
    let architecture = keys.string("general.architecture").unwrap().unwrap().to_string();
    let [key_heads, value_heads] = ["group_count", "time_step_rank"]
        .map(|key| keys.integer(&format!("{architecture}.ssm.{key}")).unwrap().unwrap() as usize);
    let is_skipped =
        |name: &str| ["alpha", "beta", "conv1d", "gate_inp"].iter().any(|part| name.contains(part));
    let (mut names, mut widths) = (Vec::new(), std::collections::BTreeSet::new());
    for (name, tensor) in tensors.iter_mut() {
        let width = tensor.columns();
        if tensor.shape().len() < 2 || is_skipped(name) || !width.is_multiple_of(BLOCK) {
            continue;
        }
        let row = |row: &[f32]| {
            let mut heads = Vec::from_iter(row.chunks(width.div_ceil(value_heads)).enumerate());
            if name.contains("ssm_out") && !is_plain {
                heads.sort_by_key(|(head, _)| head % key_heads);
            }
            let row = Vec::from_iter(heads.into_iter().flat_map(|(_, head)| head).copied());
            turned(&row, |channel| if is_plain { 1.0 } else { sign(width, channel) })
        };
        *tensor =
            Tensor::from_f32(tensor.shape(), &Vec::from_iter(tensor.to_f32().chunks(width).flat_map(row)));
        names.extend(Some(name.as_str()).filter(|&name| name != EMBEDDING));
        widths.insert(width);
    }
    set(keys, "weight_names", strings(&names));
    let is_tied = !tensors.contains_key("output.weight");
    let signs = widths.iter().flat_map(|&width| (0..width).map(move |channel| sign(width, channel) as i32));
    for (key, value) in [
        ("version", Value::U32(1 + u32::from(is_tied))),
        ("tied_output", Value::Bool(is_tied)),
        ("block_size", Value::U32(BLOCK as u32)),
        ("transform", Value::String("normalized-sylvester-walsh-hadamard".into())),
        ("axis", Value::String("input-last-dimension".into())),
        ("sign_mode", Value::String(if is_plain { "identity" } else { "explicit" }.into())),
        ("sign_values", integers(signs)),
        ("sign_widths", integers(widths.iter().map(|&width| width as i32))),
        ("inverse_weight_names", strings(&[EMBEDDING])),
        ("gdn_v_grouped", Value::Bool(!is_plain)),
    ] {
        set(keys, key, value);
    }
}

fn rotated(name: &str, spoil: impl FnOnce(&mut Metadata, &mut Tensors)) -> Edited {
    edit::gguf(name, |keys, tensors| {
        rotate(keys, tensors, false);
        spoil(keys, tensors);
    })
}

#[test]
fn rotated_models_give_the_logits_of_transformers() {
    // The first has a tied embedding, and the second experts.
    for (name, is_plain) in [("qwen35", false), ("qwen35moe", false), ("qwen35", true)] {
        let file = edit::gguf(name, |keys, tensors| rotate(keys, tensors, is_plain));
        let errors = [worst_error(name, file.spec(), Scalar), worst_error(name, file.spec(), cpu(2))];
        println!("{errors:?} {name}");
        assert!(errors.iter().all(|&error| error < TOLERANCE), "{name}: {errors:?}");
    }
    let ungrouped = rotated("qwen35", |keys, _| set(keys, "gdn_v_grouped", Value::Bool(false)));
    assert!(worst_error("qwen35", ungrouped.spec(), Scalar) > 0.1, "the order of heads is being tested");
}

#[test]
fn drafts_borrow_a_rotated_embedding_and_head() {
    let file = rotated("mtp", |_, _| ());
    let sidecar = Checkpoint::open(&fixture::folder("mtp").join("sidecar.gguf")).unwrap();
    let target = file.spec().exact_draft();
    for drafted in [target.with_mtp().unwrap().unwrap(), target.with_draft(&sidecar).unwrap()] {
        let error =
            crate::mtp::reference::worst_error(&Golden::of("mtp", &drafted), &mut *load(&drafted, cpu(2)));
        assert!(error < TOLERANCE, "{error}");
    }
    let file = rotated("qwen35", |_, _| ());
    let drafted = file.spec().with_draft(&Checkpoint::open(&fixture::gguf("dflash2")).unwrap()).unwrap();
    crate::dflash::reference::assert_matches("dflash2", &drafted, Scalar);
}

#[test]
fn each_malformed_rotation_is_refused_by_name() {
    let text = |text: &str| Value::String(text.into());
    let query = "blk.1.attn_q.weight";
    for (key, value, expected) in [
        ("version", Value::U32(3), "version is 3"),
        ("version", Value::U32(1), "version is 1, but should be 2 exactly when tied_output"),
        ("transform", text("fourier"), r#"transform is "fourier""#),
        ("axis", text("output"), r#"axis is "output""#),
        ("sign_mode", text("seeded"), r#"sign_mode is "seeded""#),
        ("block_size", Value::U32(24), "block_size is 24, but should be a power of two"),
        ("block_size", Value::U32(64), "has rows of 32, which are not whole Hadamard blocks of 64"),
        ("weight_names", strings(&[]), "weight_names is empty"),
        ("weight_names", strings(&[query, query]), r#"weight_names lists "blk.1.attn_q.weight" twice"#),
        ("weight_names", strings(&[""]), r#"weight_names lists "", which is not in the file"#),
        (
            "weight_names",
            strings(&["output_norm.weight"]),
            "output_norm.weight is listed as rotated, but is not a",
        ),
        ("inverse_weight_names", strings(&[query]), "inverse_weight_names may list only token_embd.weight"),
        ("inverse_weight_names", strings(&[]), "tied_output is true, but the embedding is not rotated"),
        ("sign_widths", integers([32, 32, 192]), "sign_widths lists 32 twice"),
        ("sign_widths", integers([32, 224]), "sign_widths lacks 96, the width of blk.0.ssm_out.weight"),
        ("sign_widths", integers([32, 96]), "sign_values has 128 values beyond"),
        ("sign_values", integers([1; 255]), "sign_values has no vector of width 128"),
        ("sign_values", integers([0; 256]), "sign_values holds 0, but a sign is 1 or -1"),
        (
            "seed",
            Value::U32(1),
            "key prism.hadamard.seed says something of the weights that is not supported",
        ),
    ] {
        rotated("qwen35", |keys, _| set(keys, key, value)).is_refused(expected);
    }
    for key in [
        "version",
        "block_size",
        "transform",
        "axis",
        "sign_mode",
        "sign_widths",
        "sign_values",
        "weight_names",
    ] {
        let key = format!("prism.hadamard.{key}");
        rotated("qwen35", |keys, _| _ = keys.remove(&key)).is_refused(&format!("key {key} is missing"));
    }
    rotated("qwen35moe", |_, tensors| _ = tensors.remove("output.weight"))
        .is_refused("takes output.weight or version 2");
    rotated("qwen35", |_, tensors| _ = tensors.insert("output.weight".into(), edit::zeros(&[50, 32])))
        .is_refused("tied_output is true, but the file has output.weight");
}

#[test]
fn a_draft_with_a_rotation_of_its_own_is_refused() {
    let as_draft = |path: &std::path::Path| {
        fixture::read(&fixture::gguf("qwen35"))?.with_draft(&Checkpoint::open(path)?)
    };
    edit::gguf_read_by("dflash2", |keys, _| set(keys, "version", Value::U32(1)), as_draft)
        .is_refused("key prism.hadamard.version marks rotated weights");
}
