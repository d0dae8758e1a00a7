//! `riffle quantize` and `riffle verify`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use riffle_formats::{DType, Gguf, Metadata, Tensor, Value, write_gguf};
use riffle_ops::conformance::Random;
use serde_json::Value as Json;
use tempfile::TempDir;

use crate::models::fixture;
use crate::{finish, riffle, succeed};

type Tensors = BTreeMap<String, Tensor>;

const FILE_TYPE: &str = "general.file_type";
const CONVERTED: [(&str, &[usize]); 2] =
    [("blk.0.ffn_up.weight", &[5, 64]), ("blk.0.ffn_up_exps.weight", &[2, 3, 32])];
const KEPT: [(&str, &[usize]); 7] = [
    ("blk.0.attn_q.bias", &[64]),
    ("blk.0.ffn_gate_inp.weight", &[4, 64]),
    ("blk.0.ssm_conv1d.weight", &[4, 32]),
    ("output_norm.weight", &[64]),
    ("v.blk.0.ffn_down.weight", &[4, 48]),
    ("v.patch_embd.weight", &[2, 3, 32, 32]),
    ("v.position_embd.weight", &[9, 32]),
];

fn path(folder: &TempDir, name: &str) -> String {
    folder.path().join(name).to_str().unwrap().into()
}

fn write(path: &str, edit: impl FnOnce(&mut Metadata, &mut Tensors)) {
    let (mut metadata, mut random) = (Metadata::default(), Random::new(1));
    metadata.insert("general.alignment", Value::U32(64));
    metadata.insert("general.file_type", Value::U32(0));
    metadata.insert("odd", Value::F32(f32::NAN));
    let tensor = |(name, shape): (&str, &[usize])| {
        (name.into(), Tensor::from_f32(shape, &random.values(shape.iter().product(), 2.0)))
    };
    let mut tensors = CONVERTED.into_iter().chain(KEPT).map(tensor).collect();
    edit(&mut metadata, &mut tensors);
    write_gguf(File::create(path).unwrap(), &metadata, &tensors).unwrap();
}

fn change(tensors: &mut Tensors, by: f32) {
    let tensor = tensors.get_mut(CONVERTED[0].0).unwrap();
    let mut values = tensor.to_f32();
    values[70] += by;
    *tensor = Tensor::from_f32(tensor.shape(), &values);
}

fn verify(a: &str, b: &str) -> (Option<i32>, Json) {
    let outcome = finish(&mut riffle(&["verify", a, b, "--json"]), "");
    (outcome.code, serde_json::from_str(&outcome.stdout).unwrap())
}

#[test]
fn only_matrices_change_and_the_copy_verifies() {
    let folder = TempDir::new().unwrap();
    let [input, output] = ["in.gguf", "out é.gguf"].map(|name| path(&folder, name));
    write(&input, |_, _| {});
    // The labels are `llama_ftype`'s.
    for (name, dtype, label, converted) in [
        ("q8_0", DType::Q8_0, 7, 2),
        ("Q4_0", DType::Q4_0, 2, 2),
        ("f16", DType::F16, 1, 3),
        ("BF16", DType::BF16, 32, 3),
    ] {
        let summary = succeed(&["quantize", &input, &output, name], "").stdout;
        assert!(
            summary.starts_with(&format!("{converted} tensors became {dtype} and {} passed", 9 - converted)),
            "{summary}"
        );
        let [before, after] = [&input, &output].map(|path| Gguf::open(Path::new(path)).unwrap());
        assert_eq!(after.metadata().get(FILE_TYPE), Some(&Value::U32(label)));
        assert_eq!(before.metadata().iter().len(), after.metadata().iter().len());
        assert!(
            before
                .encoded_keys()
                .zip(after.encoded_keys())
                .all(|(old, new)| (old == new) == (new.0 != FILE_TYPE))
        );
        for (name, _) in CONVERTED {
            assert_eq!(after.tensors()[name].bytes(), before.tensors()[name].converted(dtype).0.bytes());
        }
        let (code, report) = verify(&input, &output);
        assert_eq!(
            (code, &report["identical_keys"], &report["identical_tensors"]),
            (Some(0), &2.into(), &(9 - converted).into())
        );
        assert!(
            report["worst_error"].as_f64() > report["mean_error"].as_f64()
                && report["mean_error"].as_f64() > Some(0.0)
        );
        fs::remove_file(&output).unwrap();
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn the_label_is_added_if_absent_and_kept_if_most_weights_keep_their_blocks() {
    let folder = TempDir::new().unwrap();
    let [input, bare, mixed] = ["in.gguf", "bare.gguf", "mixed.gguf"].map(|name| path(&folder, name));
    let label = |output: &str| {
        succeed(&["quantize", &input, output, "q8_0"], "");
        assert_eq!(verify(&input, output).0, Some(0));
        Gguf::open(Path::new(output)).unwrap().metadata().integer(FILE_TYPE).unwrap()
    };
    write(&input, |keys, _| _ = keys.remove(FILE_TYPE));
    assert_eq!(label(&bare), Some(7));
    write(&input, |keys, tensors| {
        keys.insert(FILE_TYPE, Value::U32(15));
        tensors.insert("k.weight".into(), Random::new(2).matrix(DType::Q4_K, 4, 256));
    });
    assert_eq!(label(&mixed), Some(15));
}

#[cfg(unix)]
#[test]
fn a_special_file_or_a_broken_link_is_not_replaced() {
    use std::os::unix::fs::{FileTypeExt, symlink};

    let folder = TempDir::new().unwrap();
    let [input, socket, link] = ["in.gguf", "socket", "link"].map(|name| path(&folder, name));
    write(&input, |_, _| {});
    // Only root can make a device node.
    drop(std::os::unix::net::UnixListener::bind(&socket).unwrap());
    symlink("nowhere", &link).unwrap();
    for output in [&socket, &link] {
        crate::failures::assert_fails(&mut riffle(&["quantize", &input, output, "q8_0"]), "exists");
    }
    assert!(fs::metadata(&socket).unwrap().file_type().is_socket() && Path::new(&link).is_symlink());
}

#[test]
fn integers_and_blocks_pass_through_and_a_split_is_joined() {
    let folder = TempDir::new().unwrap();
    let output = path(&folder, "out.gguf");
    for input in [fixture("model", "mtp/fast.gguf"), fixture("formats", "blocks.gguf")] {
        succeed(&["quantize", &input, &output, "q8_0"], "");
        assert_eq!(verify(&input, &output).0, Some(0));
        fs::remove_file(&output).unwrap();
    }
    let parts = [1, 2].map(|number| path(&folder, &format!("in-0000{number}-of-00002.gguf")));
    for (index, part) in (0..).zip(&parts) {
        write(part, |keys, tensors| {
            keys.insert("split.no", Value::U16(index));
            keys.insert("split.count", Value::U16(2));
            tensors.retain(|name, _| name.starts_with("blk") == (index == 0));
        });
    }
    succeed(&["quantize", &parts[1], &output, "q8_0"], "");
    assert_eq!(Gguf::open(Path::new(&output)).unwrap().tensors().len(), 9);
    assert_eq!(verify(&parts[0], &output).0, Some(0));
}

#[test]
fn a_failure_names_its_cause_and_leaves_every_file_as_it_was() {
    let folder = TempDir::new().unwrap();
    let [input, link, output] = ["in.gguf", "link.gguf", "out.gguf"].map(|name| path(&folder, name));
    write(&input, |_, tensors| change(tensors, 1e6));
    fs::hard_link(&input, &link).unwrap();
    fs::write(&output, "precious").unwrap();
    let before = fs::read(&input).unwrap();
    for (from, to, dtype, cause) in [
        (&input, &input, "bf16", "is the input"),
        (&input, &link, "bf16", "is the input"),
        (&input, &output, "bf16", "exists; delete it"),
        (
            &input,
            &path(&folder, "new.gguf"),
            "f16",
            "blk.0.ffn_up.weight has values that are not finite, or too large for F16",
        ),
        (&input, &output, "q4_k", "expected one of Q8_0, Q4_0, F16, BF16"),
        (&input, &path(&folder, "no/out.gguf"), "bf16", "cannot write"),
        (&output, &input, "bf16", "not a GGUF file"),
    ] {
        let outcome = finish(&mut riffle(&["quantize", from, to, dtype]), "");
        assert!(outcome.code != Some(0) && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
    assert!(fs::read(&input).unwrap() == before && fs::read(&output).unwrap() == b"precious");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[test]
fn verify_exits_1_on_each_kind_of_difference() {
    let folder = TempDir::new().unwrap();
    let [a, b, quantized] = ["a.gguf", "b.gguf", "q.gguf"].map(|name| path(&folder, name));
    write(&a, |_, _| {});
    succeed(&["quantize", &a, &quantized, "q8_0"], "");
    type Edit = fn(&mut Metadata, &mut Tensors);
    let edits: [(Edit, &str); 6] = [
        (|keys, _| _ = keys.insert("odd", Value::F32(1.0)), "key odd differs"),
        (|keys, _| _ = keys.remove("odd"), "key odd is only in B"),
        (
            |_, tensors| _ = tensors.insert("new".into(), Tensor::from_f32(&[1], &[0.0])),
            "tensor new is only in A",
        ),
        (
            |_, tensors| _ = tensors.insert(KEPT[0].0.into(), Tensor::from_f32(&[1], &[0.0])),
            "is [1] in A and [64] in B",
        ),
        (|_, tensors| change(tensors, 0.02), "blk.0.ffn_up.weight is off by"),
        (|_, tensors| change(tensors, f32::NAN), "blk.0.ffn_up.weight is off by inf"),
    ];
    for (edit, line) in edits {
        write(&b, edit);
        let outcome = finish(&mut riffle(&["verify", &b, &quantized]), "");
        assert!(outcome.code == Some(1) && outcome.stdout.contains(line), "{}", outcome.stdout);
        assert_eq!(verify(&b, &a).1["ok"], false);
    }
}

#[test]
fn types_without_a_hard_bound_are_held_to_their_usual_error() {
    let folder = TempDir::new().unwrap();
    let [a, b] = ["a.gguf", "b.gguf"].map(|name| path(&folder, name));
    let blocks = Random::new(2).matrix(DType::Q4_K, 4, 256);
    write(&a, |_, tensors| _ = tensors.insert("k".into(), blocks.clone()));
    for (scale, code) in [(1.07, 0), (1.5, 1)] {
        let values = Vec::from_iter(blocks.to_f32().iter().map(|value| scale * value));
        write(&b, |_, tensors| _ = tensors.insert("k".into(), Tensor::from_f32(&[4, 256], &values)));
        assert_eq!(verify(&a, &b).0, Some(code));
    }
}
