//! Checkpoints as editors and Git leave them.

use std::fs;

use riffle_formats::Folder;
use tempfile::{TempDir, tempdir};

use crate::files::{refusal_at, safetensors};

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";

fn folder() -> TempDir {
    let dir = tempdir().unwrap();
    for (name, json) in [
        ("config.json", r#"{"model_type": "llama"}"#),
        ("model.safetensors.index.json", r#"{"weight_map": {"x": "a.safetensors"}}"#),
        ("generation_config.json", r#"{"top_k": 5}"#),
        ("tokenizer.json", "{}"),
    ] {
        fs::write(dir.path().join(name), format!("\u{feff}{json}\r\n")).unwrap();
    }
    fs::write(dir.path().join("a.safetensors"), safetensors("x", "F16", &[0; 4])).unwrap();
    dir
}

#[test]
fn a_byte_order_mark_and_crlf_read_cleanly_in_every_file() {
    let dir = folder();
    let folder = Folder::open(dir.path()).unwrap();
    assert_eq!(folder.config()["model_type"], "llama");
    assert!(folder.tensors().contains_key("x"));
    assert_eq!(folder.json("generation_config.json").unwrap().unwrap()["top_k"], 5);
    assert_eq!(folder.text("tokenizer.json").unwrap().unwrap(), "{}\r\n");
}

#[test]
fn utf_16_is_read_and_other_encodings_are_refused() {
    let dir = folder();
    let wide = "\u{feff}{\"model_type\": \"é\"}".encode_utf16().flat_map(u16::to_le_bytes);
    fs::write(dir.path().join("config.json"), Vec::from_iter(wide)).unwrap();
    assert_eq!(Folder::open(dir.path()).unwrap().config()["model_type"], "é");
    fs::write(dir.path().join("config.json"), b"{\"model_type\": \"\xE9\"}").unwrap();
    assert!(refusal_at(dir.path()).ends_with("config.json: not UTF-8 text"));
    let utf_32 = "\u{feff}{}".chars().flat_map(|character| u32::from(character).to_le_bytes());
    fs::write(dir.path().join("config.json"), Vec::from_iter(utf_32)).unwrap();
    assert!(refusal_at(dir.path()).contains("config.json: neither UTF-8 text nor UTF-16"));
}

#[test]
fn a_git_lfs_pointer_is_named_in_place_of_any_file() {
    for name in ["a.safetensors", "model.safetensors.index.json", "tokenizer.json"] {
        let dir = folder();
        fs::write(dir.path().join(name), POINTER).unwrap();
        let error = Folder::open(dir.path()).and_then(|folder| folder.text("tokenizer.json")).unwrap_err();
        assert!(error.to_string().contains(&format!("{name}: a Git LFS pointer")), "{error}");
    }
}
