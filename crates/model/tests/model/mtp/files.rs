//! What is taken from a file, and what is refused.

use std::fs::{self, File};

use riffle_formats::{Gguf, Metadata, Tensor, Value, write_gguf};
use riffle_model::{ModelSpec, Result};
use riffle_ops::{KvFormat, Scalar};
use tempfile::TempDir;

use super::golden::{Ask, Golden, TOLERANCE, ask};
use super::{beside, inside, target};
use crate::edit::{self, Tensors, zeros};
use crate::fixture;
use crate::run::{self, CAPACITY, assert_identical, cpu, feed, load, place};

/// With the files that the spec maps.
type Drafted = (Result<ModelSpec>, TempDir);

fn sidecar(edit: impl FnOnce(&mut Metadata, &mut Tensors)) -> Drafted {
    let original = Gguf::open(&fixture::folder("mtp").join("sidecar.gguf")).unwrap();
    let (mut metadata, mut tensors) = (original.metadata().clone(), original.tensors().clone());
    edit(&mut metadata, &mut tensors);
    let files = TempDir::new().unwrap();
    let path = files.path().join("edited.gguf");
    write_gguf(File::create(&path).unwrap(), &metadata, &tensors).unwrap();
    (beside(&target("mtp"), &path), files)
}

/// Overwrites the bytes that start `skip` bytes after the beginning of `mark`.
fn fast(mark: &[u8], skip: usize, with: &[u8]) -> Drafted {
    let mut bytes = fs::read(fixture::folder("mtp").join("fast.gguf")).unwrap();
    let at = bytes.windows(mark.len()).position(|window| window == mark).unwrap() + skip;
    bytes[at..at + with.len()].copy_from_slice(with);
    let files = TempDir::new().unwrap();
    let path = files.path().join("edited.gguf");
    fs::write(&path, bytes).unwrap();
    (beside(&target("mtp"), &path), files)
}

#[track_caller]
fn is_refused<T>(read: Result<T>, with: &str) {
    let Err(error) = read else { panic!("accepted, instead of: {with}") };
    assert!(error.to_string().contains(with), "{error} should say {with:?}");
}

fn error(spec: &ModelSpec) -> f32 {
    let (golden, mut model) = (Golden::of("mtp", spec), load(spec, Scalar));
    golden.feed(&mut *model, 0, 0..7);
    golden.error(&mut *model, &[ask(0, 7)])
}

#[test]
fn a_sidecars_copies_are_not_loaded_and_a_trimmed_head_is() {
    let target = target("mtp");
    let held = |spec: &ModelSpec| spec.estimate(&cpu(1), CAPACITY, KvFormat::F32).unwrap().weights;
    let [whole, fast] = ["sidecar.gguf", "fast.gguf"]
        .map(|file| beside(&target, &fixture::folder("mtp").join(file)).unwrap());
    assert_eq!(whole.weight_bytes(), inside(&target).weight_bytes());
    assert_eq!(fast.weight_bytes() - whole.weight_bytes(), 23 * 32 * 2);
    assert_eq!(held(&whole), held(&inside(&target)));
    assert!(held(&target) < held(&whole) && held(&whole) < held(&fast));
    assert_eq!([whole, fast].map(|spec| spec.draft().unwrap().kind), ["mtp", "fastmtp"]);
}

#[test]
fn a_float_layer_is_quantized_at_load_and_its_target_is_not() {
    let (target, tokens) = (target("mtp"), run::tokens(0, 9));
    let (exact, quantized) = (inside(&target), target.with_mtp().unwrap().unwrap());
    let own = |spec: &ModelSpec| spec.weight_bytes() - target.weight_bytes();
    assert!(3 * own(&quantized) < own(&exact));
    let [plain, drafted] =
        [&target, &quantized].map(|spec| feed(&mut *load(spec, cpu(1)), &tokens, place(0, 0)));
    assert_identical(&drafted, &plain, "the target's logits");
}

#[test]
fn the_layers_own_embedding_and_head_win_over_the_targets() {
    // Negating either, and the norm that follows or precedes it, leaves the first logits as they were.
    let negated = |tensor: &Tensor| {
        Tensor::from_f32(tensor.shape(), &tensor.to_f32().iter().map(|value| -value).collect::<Vec<_>>())
    };
    let (own, _files) = sidecar(|_, tensors| {
        for (name, from) in [
            ("embed_tokens", "token_embd"),
            ("enorm", "blk.2.nextn.enorm"),
            ("shared_head_head", "output"),
            ("shared_head_norm", "blk.2.nextn.shared_head_norm"),
        ] {
            let tensor = negated(&tensors[&format!("{from}.weight")]);
            tensors.insert(format!("blk.2.nextn.{name}.weight"), tensor);
        }
    });
    let own = own.unwrap();
    let (golden, mut model) = (Golden::of("mtp", &own), load(&own, Scalar));
    golden.feed(&mut *model, 0, 0..7);
    assert!(golden.error(&mut *model, &[Ask { wanted: 1, ..ask(0, 7) }]) < TOLERANCE);
}

#[test]
fn a_sidecar_may_have_its_final_norm_outside_and_number_its_layer_zero() {
    let (moved, _files) = sidecar(|keys, tensors| {
        let norm = tensors.remove("blk.2.nextn.shared_head_norm.weight").unwrap();
        tensors.insert("output_norm.weight".into(), norm);
        keys.insert("qwen35.block_count", Value::U32(1));
        *tensors =
            tensors.iter().map(|(name, tensor)| (name.replace("blk.2.", "blk.0."), tensor.clone())).collect();
    });
    assert!(error(&moved.unwrap()) < TOLERANCE);
}

#[test]
fn a_whole_model_lends_its_layer_to_one_without() {
    let stripped = edit::gguf("mtp", |_, tensors| tensors.retain(|name, _| !name.starts_with("blk.2.")));
    assert!(stripped.spec().with_mtp().unwrap().is_none());
    assert!(error(&beside(stripped.spec(), &fixture::gguf("mtp")).unwrap()) < TOLERANCE);
}

#[test]
fn a_model_without_the_layer_has_none_and_a_partial_one_is_refused() {
    for path in [fixture::gguf("qwen35"), fixture::folder("qwen35"), fixture::gguf("llama")] {
        assert!(fixture::read(&path).unwrap().with_mtp().unwrap().is_none());
    }
    let gguf = edit::gguf("mtp", |_, tensors| _ = tensors.remove("blk.2.attn_k.weight"));
    is_refused(gguf.spec().with_mtp(), "tensor blk.2.attn_k.weight is missing");
    let folder = edit::folder("mtp", |_, tensors| _ = tensors.remove("mtp.norm.weight"));
    is_refused(folder.spec().with_mtp(), "tensor mtp.norm.weight is missing");
}

#[test]
fn a_sidecar_that_does_not_fit_is_refused_by_name() {
    let other = fixture::folder("mtp-moe").join("sidecar.gguf");
    is_refused(
        beside(&target("mtp"), &other),
        "general.architecture is qwen35moe, but the model's is qwen35",
    );
    for (key, value, problem) in [
        ("embedding_length", Value::U32(64), "is 64, but the model's is 32"),
        ("feed_forward_length", Value::U32(64), "is 64, but the model's is 32"),
        ("rope.freq_base", Value::F32(1e4), "is 10000, but the model's is 200"),
        ("nextn_predict_layers", Value::U32(0), "is 0"),
    ] {
        let key = format!("qwen35.{key}");
        is_refused(sidecar(|keys, _| _ = keys.insert(&key, value)).0, &format!("key {key} {problem}"));
    }
    for (name, shape, problem) in [
        ("token_embd.weight", &[60, 32][..], "has 60 tokens"),
        ("output.weight", &[23, 32], "has shape [23, 32]"),
        ("blk.2.nextn.eh_proj.weight", &[32, 32], "has shape [32, 32]"),
        ("blk.2.attn_q.bias", &[128], "is a bias"),
        ("d2t", &[23], "is F32, but should be I32 or I64"),
    ] {
        let read = sidecar(|_, tensors| _ = tensors.insert(name.into(), zeros(shape)));
        is_refused(read.0, &format!("tensor {name} {problem}"));
    }
}

#[test]
fn a_language_model_with_an_integer_tensor_is_refused() {
    let mut bytes = fs::read(fixture::gguf("mtp")).unwrap();
    let name = b"output_norm.weight";
    // Its type follows the number of axes and one length.
    let at = bytes.windows(name.len()).position(|window| window == name).unwrap() + name.len() + 12;
    bytes[at] = 26;
    let files = TempDir::new().unwrap();
    fs::write(files.path().join("m.gguf"), bytes).unwrap();
    is_refused(fixture::read(&files.path().join("m.gguf")), "tensor output_norm.weight holds integers");
}

#[test]
fn a_bad_token_map_is_refused() {
    let ids = Gguf::open(&fixture::folder("mtp").join("fast.gguf")).unwrap().integers()["d2t"].values();
    let stored: Vec<u8> = ids.iter().flat_map(|&id| (id as i32).to_le_bytes()).collect();
    for (id, problem) in [(50, "d2t holds 50, which"), (-1, "d2t holds -1, which"), (ids[5] as i32, "twice")]
    {
        is_refused(fast(&stored, 0, &id.to_le_bytes()).0, problem);
    }
    // The name is followed by the number of axes and then by the length.
    is_refused(fast(b"d2t", 7, &[22]).0, "output.weight has shape [23, 32], but");
    is_refused(fast(b"d2t", 7, &[0]).0, "d2t has shape [0]");
}
