//! A file that passes a limit is refused with that limit.

use std::fs::{self, File};

use riffle_formats::{Checkpoint, Value};
use serde_json::{Value as Json, json};
use tempfile::tempdir;

use crate::files::{gguf, patched, refusal, refusal_at, safetensors, with_header};

const INDEX: &str = "model.safetensors.index.json";

/// Opens a sound folder in which `name` holds `bytes`, and then zeros up to `size`.
fn open_folder(name: &str, bytes: &[u8], size: usize) -> Result<(), String> {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("config.json"), "{}").unwrap();
    fs::write(dir.path().join("model.safetensors"), safetensors("x", "F16", &[0; 4])).unwrap();
    let path = dir.path().join(name);
    fs::write(&path, bytes).unwrap();
    File::options().write(true).open(path).unwrap().set_len(size.max(bytes.len()) as u64).unwrap();
    Checkpoint::open(dir.path()).map(drop).map_err(|_| refusal_at(dir.path()))
}

fn number(value: usize) -> [u8; 8] {
    (value as u64).to_le_bytes()
}

#[track_caller]
fn assert_says(message: &str, expected: &str) {
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}

#[test]
fn gguf_counts_and_names() {
    let pair = Value::Array(vec![Value::U8(0); 2]);
    let good = || gguf(&[("first", pair.clone()), ("second", pair.clone())], &["weight"]);
    let long = "n".repeat(513);
    for (bytes, expected) in [
        (patched(good(), b"GGUF", 4, &number(1 << 21)), "2097152 tensors, beyond the limit of 1048576"),
        (patched(good(), b"GGUF", 12, &number(65_537)), "65537 keys, beyond the limit of 65536"),
        (
            patched(good(), b"second", 8, &number((1 << 23) - 1)),
            "8388609 entries in all arrays, beyond the limit of 8388608",
        ),
        (patched(good(), b"weight", 0, &[5]), "5 dimensions, beyond the limit of 4"),
        (gguf(&[(&long, Value::U8(0))], &[]), "513 bytes in a name, beyond the limit of 512"),
        (gguf(&[], &[&long]), "513 bytes in a name, beyond the limit of 512"),
        (gguf(&[("split.count", Value::U16(4097))], &[]), "4097 files, beyond the limit of 4096"),
    ] {
        assert_says(&refusal(&bytes), expected);
    }
}

#[test]
fn a_gguf_string_is_not_copied_if_it_passes_the_limit_on_headers() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("m.gguf");
    let header = gguf(&[("text", Value::String(String::new()))], &[]);
    fs::write(&path, patched(header, b"text", 4, &number(256 << 20))).unwrap();
    File::options().write(true).open(&path).unwrap().set_len(257 << 20).unwrap();
    assert_says(&refusal_at(&path), "beyond the limit of 268435456 bytes in the header");
}

#[test]
fn gguf_tensors_cannot_claim_more_bytes_than_the_file_has() {
    let mut bytes = patched(gguf(&[], &["first", "second"]), b"second", 24, &number(0));
    bytes.truncate(bytes.len() - 32);
    assert_says(&refusal(&bytes), "its tensors overlap");
}

#[test]
fn safetensors_headers() {
    let refusal = |bytes: &[u8], size| open_folder("model.safetensors", bytes, size).unwrap_err();
    let tensor = json!({ "x": { "dtype": "F16", "shape": vec![1; 9], "data_offsets": [0, 2] } });
    assert_says(
        &refusal(&with_header(&tensor.to_string(), &[0; 2]), 0),
        "9 dimensions, beyond the limit of 8",
    );
    assert_says(&refusal(&safetensors(&"n".repeat(513), "F16", &[0; 4]), 0), "beyond the limit of 512");
    assert_says(&refusal(&number(100_000_001), 101_000_000), "beyond the limit of 100000000");
    assert_says(&refusal(&with_header(&",".repeat(5 << 20), &[]), 0), "limit of 4194304 JSON values");
}

#[test]
fn safetensors_offsets_that_add_up_to_an_overflow() {
    let size = usize::MAX / 8;
    let tensor = |index: usize| {
        let offsets = [index * size, (index + 1) * size];
        (index.to_string(), json!({ "dtype": "U8", "shape": [size], "data_offsets": offsets }))
    };
    let file = with_header(&Json::from_iter((0..8).map(tensor)).to_string(), &[]);
    assert_says(&open_folder("model.safetensors", &file, 0).unwrap_err(), "does not match its header");
}

#[test]
fn json_is_read_up_to_each_limit_and_no_further() {
    let nested = |levels: usize| "[".repeat(levels) + &"]".repeat(levels);
    let list = |values: usize| format!("[{}0]", "0,".repeat(values - 1));
    let dotted = |bytes: usize| format!(r#"{{"{}":{{"key":0}}}}"#, "n".repeat(bytes - ".key".len()));
    let cases: [(&dyn Fn(usize) -> String, _, _); 3] = [
        (&nested, 64, "limit of 64 levels of nesting"),
        (&list, 1 << 19, "limit of 524288 JSON values"),
        (&dotted, 512, "513 bytes in a name, beyond the limit of 512"),
    ];
    for (text, limit, expected) in cases {
        open_folder("config.json", text(limit).as_bytes(), 0).unwrap();
        assert_says(&open_folder("config.json", text(limit + 1).as_bytes(), 0).unwrap_err(), expected);
    }
    let quoted = format!(r#"["\"{}"]"#, "[".repeat(65));
    open_folder("config.json", quoted.as_bytes(), 0).unwrap();
    assert_says(&open_folder("config.json", b"{}", 17 << 20).unwrap_err(), "beyond the limit of 16777216");
}

#[test]
fn the_index_of_shards() {
    assert_says(&open_folder(INDEX, b"{}", 129 << 20).unwrap_err(), "beyond the limit of 134217728");
    let shards = Json::from_iter((0..4097).map(|shard| (shard.to_string(), format!("{shard}.safetensors"))));
    let index = json!({ "weight_map": shards }).to_string();
    assert_says(
        &open_folder(INDEX, index.as_bytes(), 0).unwrap_err(),
        "4097 files, beyond the limit of 4096",
    );
}

#[test]
fn a_name_from_a_file_cannot_break_the_refusals_line() {
    let tensor = safetensors(r"two\nlines\u001b", "I16", &[0; 4]);
    assert_says(
        &open_folder("model.safetensors", &tensor, 0).unwrap_err(),
        r"tensor two\nlines\u{1b} is I16",
    );
    let index = br#"{"weight_map":{"x":"two\nlines"}}"#;
    assert_says(&open_folder(INDEX, index, 0).unwrap_err(), "should name a file of this folder");
    let mut metadata = riffle_formats::Metadata::default();
    metadata.insert("two\nlines", Value::U8(0));
    assert_says(&metadata.string("two\nlines").unwrap_err().to_string(), r"key two\nlines should be");
}
