//! A start that fails says why in one line, and its exit code says whose fault it was.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use riffle_formats::Value;

use crate::models::{tiny, tiny_with};
use crate::{finish, riffle};

pub fn assert_fails(command: &mut Command, cause: &str) {
    let outcome = finish(command, "");
    let line = outcome.stderr.strip_suffix('\n').unwrap();
    assert!(line.starts_with("error: ") && line.contains(cause) && !line.contains('\n'), "{line}");
    assert_eq!((outcome.code, &*outcome.stdout), (Some(1), ""));
}

fn assert_no_command_loads(path: &str, cause: &str) {
    for args in [&["serve", "--jinja", "--model", path][..], &["run", path], &["bench", path]] {
        assert_fails(&mut riffle(args), cause);
    }
}

#[test]
fn a_missing_model() {
    let model = tiny();
    assert_no_command_loads("./nothing.gguf", "does not exist");
    assert_no_command_loads("owner/repo", "offline");
    assert_fails(&mut riffle(&["serve", "-m", "name", "--model-dir", "owner/repo"]), "not a folder");
    fs::remove_file(&model.path).unwrap();
    assert_no_command_loads(model.folder.path().to_str().unwrap(), "holds no model");
}

#[test]
fn the_offline_flag_keeps_it_from_the_hub() {
    let mut command = riffle(&["run", "owner/repo", "--offline", "--revision", "v7"]);
    assert_fails(command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", "unusable"), "revision v7");
}

#[test]
fn a_truncated_or_foreign_file() {
    let model = tiny();
    let whole = fs::read(&model.path).unwrap();
    for length in [whole.len() - 100, whole.len() / 2, 5000, 20] {
        fs::write(&model.path, &whole[..length]).unwrap();
        assert_no_command_loads(&model.path, "truncated");
    }
    for (contents, cause) in [("", "empty"), ("<!DOCTYPE html>\n<title>Sign in</title>", "GGUF")] {
        fs::write(&model.path, contents).unwrap();
        assert_no_command_loads(&model.path, cause);
    }
}

#[test]
fn an_unsupported_file() {
    let foreign = tiny_with(|metadata, _| {
        drop(metadata.insert("general.architecture", Value::String("mam\nba".into())))
    });
    assert_no_command_loads(&foreign.path, "general.architecture");
    let incomplete = tiny_with(|_, tensors| drop(tensors.remove("blk.1.ffn_up.weight")));
    assert_no_command_loads(&incomplete.path, "blk.1.ffn_up.weight");
    let mute = tiny_with(|metadata, _| drop(metadata.remove("tokenizer.ggml.tokens")));
    assert_fails(&mut riffle(&["serve", "--model", &mute.path]), "tokenizer.ggml.tokens");
    let base = tiny_with(|metadata, _| drop(metadata.remove("tokenizer.chat_template")));
    assert_fails(&mut riffle(&["run", &base.path]), "no chat template");
}

#[test]
fn a_gpu_is_demanded() {
    assert_fails(
        &mut riffle(&["serve", "--model", &tiny().path, "--device", "gpu", "--gpu", "200"]),
        "--device gpu: ",
    );
}

#[test]
fn a_port_in_use_is_found_before_the_model_is_looked_for() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let mut command = riffle(&["serve", "--model", "./nothing.gguf", "--port", &port]);
    assert_fails(&mut command, &format!("cannot listen on 127.0.0.1:{port}"));
    assert_fails(&mut command, "give another --port");
}

#[test]
fn bad_arguments_exit_2_and_name_the_flag() {
    for (line, flag) in [
        ("pull", "<MODEL>"),
        ("serve --served-model-name other", "--model"),
        ("serve -m ./x --frobnicate", "--frobnicate"),
        ("serve -m ./x --port 70000", "--port"),
        ("serve -m ./x --threads two", "--threads"),
        ("serve -m ./x --max-context 9G", "--max-context"),
        ("serve -m ./x -np 1000", "--max-concurrent-requests"),
        ("serve -m ./x --kv-format q4", "--kv-format"),
        ("serve -m ./x --quantize q4_k", "--quantize"),
        ("serve -m ./x --draft eagle", "--draft"),
        ("serve -m ./x --cpu-isa z80", "--cpu-isa"),
        ("serve -m ./x --api-key=", "--api-key"),
        ("serve -m ./x --max-request-size 0", "--max-request-size"),
        ("serve -m ./x --max-memory lots", "--max-memory"),
        ("serve -m ./x --queue-size 0", "--queue-size"),
        ("serve -m ./x --request-timeout 5d", "--request-timeout"),
        ("serve -m ./x --decode-share NaN", "--decode-share"),
        ("serve -m ./x --state-format int8", "--state-format"),
        ("serve -m ./x --idle-release soon", "--idle-release"),
        ("serve -m ./x --max-cache-disk 1X", "--max-cache-disk"),
        ("serve -m ./x --reasoning-effort great", "--reasoning-effort"),
        ("serve -m ./x --reasoning-effort low --default-reasoning-effort low", "--default-reasoning-effort"),
        ("serve -m ./x -rea maybe", "--reasoning"),
        ("serve -m ./x --reasoning-budget -2", "--thinking-token-budget"),
        ("claude --port http", "--port"),
        ("run ./x --temperature NaN", "--temperature"),
        ("bench ./x --rows 0", "--rows"),
        ("bench ./x --rounds 0", "--rounds"),
        ("bench", "<MODEL>"),
        ("bench --synthetic 70b", "--synthetic"),
        ("bench ./x --synthetic 4b", "--synthetic"),
        ("bench ./x --layers 4", "--layers"),
        ("doctor --device tpu", "--device"),
    ] {
        let outcome = finish(riffle(&[]).args(line.split(' ')), "");
        assert_eq!(outcome.code, Some(2), "{line}: {}", outcome.stderr);
        let complaint = outcome.stderr.split("Usage").next().unwrap();
        assert!(complaint.starts_with("error:") && complaint.contains(flag), "{line}: {complaint}");
    }
}
