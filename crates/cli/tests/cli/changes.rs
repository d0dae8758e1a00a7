//! A model's files written to while it is served. Each answer is held to that of a server started on those files.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use riffle_formats::{Gguf, Tensor, Value as Key, write_gguf};
use serde_json::{Value, json};

use crate::models::{Tiny, llama, thinking, tiny, tiny_with};
use crate::riffle;
use crate::server::Server;
use crate::vision::put_projector;

const PROMPT: usize = 300;

fn serve(model: &str, flags: &[&str]) -> Server {
    Server::start(riffle(&["serve", "--model", model]).args(flags))
}

fn fresh(model: &str) -> Value {
    serve(model, &[]).complete(0, PROMPT).0
}

/// The shape and size of `tiny`, with other weights.
fn retrained() -> Tiny {
    tiny_with(|_, tensors| {
        for name in ["token_embd.weight", "output.weight"] {
            let halved = Vec::from_iter(tensors[name].to_f32().iter().map(|value| value / 2.0));
            tensors.insert(name.into(), Tensor::from_f32(tensors[name].shape(), &halved));
        }
    })
}

/// As `cp` does: it truncates the file and writes it anew.
fn overwrite(path: impl AsRef<Path>, source: impl AsRef<Path>) {
    fs::write(path, fs::read(source).unwrap()).unwrap();
}

fn touch(path: impl AsRef<Path>) {
    File::options().write(true).open(path).unwrap().set_modified(SystemTime::now()).unwrap();
}

fn short(model: &str) -> Option<Value> {
    Some(
        json!({"model": model, "prompt": [11, 12, 13], "n_predict": 8, "temperature": 0, "ignore_eos": true, "n_probs": 3}),
    )
}

fn probabilities(server: &Server, model: &str) -> Value {
    server.post("/completion", short(model).unwrap())["completion_probabilities"].take()
}

fn wait_until_ready(server: &Server) {
    server.wait_at("/ready", |answer| answer.get("error").is_none());
}

#[test]
fn a_request_that_never_arrives_whole_does_not_hold_up_the_reload() {
    let (model, other) = (tiny(), retrained());
    let server = serve(&model.path, &[]);
    let mut stalled = std::net::TcpStream::connect(format!("127.0.0.1:{}", server.port())).unwrap();
    let headers = "Host: 127.0.0.1\r\nExpect: 100-continue\r\nContent-Length: 15";
    write!(stalled, "POST /completion HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    let mut lines = BufReader::new(&stalled).lines().map(Result::unwrap).filter(|line| !line.is_empty());
    assert_eq!(lines.next().unwrap(), "HTTP/1.1 100 Continue");

    overwrite(&model.path, &other.path);
    assert_eq!(server.complete(0, PROMPT).0, fresh(&other.path));
    (&stalled).write_all(br#"{"prompt":[11]}"#).unwrap();
    assert_eq!(lines.next().unwrap(), "HTTP/1.1 503 Service Unavailable");
}

/// The writer pauses while the file is a valid model, half old and half new.
#[cfg(target_os = "linux")]
#[test]
fn a_load_waits_for_a_writer_that_pauses_and_a_probe_does_not() {
    let other = retrained();
    let (expected, bytes) = (probabilities(&serve(&other.path, &[]), ""), fs::read(&other.path).unwrap());
    for is_loaded in [true, false] {
        let model = tiny();
        let mut command = riffle(&["serve", "--model-dir", model.folder.path().to_str().unwrap()]);
        command.arg("--model-settings").arg(model.folder.path().join("settings"));
        let server = &if is_loaded { serve(&model.path, &[]) } else { Server::start(&mut command) };
        let (first, rest) = bytes.split_at(1000);
        let mut writer = File::options().write(true).open(&model.path).unwrap();
        writer.write_all(first).unwrap();
        if is_loaded {
            let (status, answer) = server.call("/ready", &[], None);
            assert!(status == 503 && answer.to_string().contains("model_changed"), "{answer}");
            assert_eq!(server.call("/props", &[("sec-fetch-site", "cross-site")], None).0, 200);
        }
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| probabilities(server, "tiny"));
            std::thread::sleep(Duration::from_secs(2));
            writer.write_all(rest).unwrap();
            drop(writer);
            assert_eq!(waiting.join().unwrap(), expected);
        });
    }
}

#[test]
fn a_copy_over_the_file_fails_the_running_request_and_the_next_gets_the_new_model() {
    let endless = |metadata: &mut riffle_formats::Metadata, _: &mut _| {
        metadata.insert("qwen35.context_length", Key::U32(200_000));
    };
    let other = retrained();
    let expected = fresh(&other.path);
    for repack in ["off", "auto"] {
        let model = tiny_with(endless);
        let server = serve(&model.path, &["--repack", repack]);
        server.complete(0, PROMPT);
        let body = json!({"prompt": [11], "n_predict": 190_000, "ignore_eos": true});
        let running = server.begin("/completion", body);
        server.wait_for(|status| status["metrics"]["generated_tokens"].as_u64() > Some(10));
        File::create(&model.path).unwrap();

        let mut lines =
            BufReader::new(&running).split(b'}').map(|part| String::from_utf8(part.unwrap()).unwrap());
        let answer = lines.next().unwrap();
        assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("model_changed"), "{answer}");
        assert!(answer.contains("tiny.gguf: the file has changed"), "{answer}");
        overwrite(&model.path, &other.path);
        assert_eq!(server.complete(0, PROMPT), (expected.clone(), 0));
        drop(running);
        assert!(server.finish().contains("tiny.gguf: the file has changed"));
    }
}

#[test]
fn under_repeated_copies_every_answer_is_wholly_of_one_model() {
    let (model, versions) = (tiny(), [retrained(), tiny()]);
    let expected = versions.each_ref().map(|version| probabilities(&serve(&version.path, &[]), ""));
    let cache = model.folder.path().join("cache");
    let flags = ["--repack", "off", "--persistent-cache", "--cache-dir", cache.to_str().unwrap()];
    let (server, is_over) = (&serve(&model.path, &flags), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    match server.call("/completion", &[], short("")) {
                        (200, answer) => assert!(expected.contains(&answer["completion_probabilities"])),
                        (status, answer) => assert_eq!(status, 503, "{answer}"),
                    }
                }
            });
        }
        let copier = scope.spawn(|| {
            for round in 0..4 {
                overwrite(&model.path, &versions[round % 2].path);
                assert_eq!(probabilities(server, ""), expected[round % 2]);
            }
        });
        let outcome = copier.join();
        is_over.store(true, SeqCst);
        outcome.unwrap();
    });
}

#[test]
fn a_touch_and_a_release_in_either_order_load_it_again() {
    let model = llama();
    let server = serve(&model.path, &["--idle-release", "0.2s"]);
    let (expected, _) = server.complete(0, PROMPT);
    let is_released = |status: &Value| status["loaded"] == false;
    touch(&model.path);
    server.wait_for(is_released);
    assert_eq!((server.complete(0, PROMPT).0, server.status_of("/ready")), (expected.clone(), 200));
    server.wait_for(is_released);
    touch(&model.path);
    wait_until_ready(&server);
    assert_eq!(server.complete(0, PROMPT).0, expected);
}

#[test]
fn the_new_file_may_have_another_tokenizer_template_and_shape() {
    let model = llama();
    let server = serve(&model.path, &["--alias", "mine"]);
    let templated = tiny_with(|metadata, _| {
        metadata.insert("tokenizer.chat_template", Key::String("Q: {{ messages[0].content }} A:".into()));
    });
    let behaviour = |server: &Server| {
        let messages = json!([{"role": "user", "content": "Is the lighthouse open?"}]);
        let body = json!({"messages": messages, "max_tokens": 4, "temperature": 0, "logprobs": true});
        let tokens = server.post("/tokenize", json!({"content": "<think>lighthouse"}));
        [
            tokens,
            server.post("/v1/chat/completions", body)["choices"].take(),
            server.call("/props", &[], None).1,
        ]
    };
    for other in [thinking(), templated] {
        let before = behaviour(&server);
        overwrite(&model.path, &other.path);
        let after = behaviour(&server);
        assert!(after == behaviour(&serve(&other.path, &[])) && after != before);
        assert_eq!(server.models()[1]["id"], "mine");
    }
}

#[test]
fn while_the_file_is_no_model_the_server_says_so_and_is_not_ready() {
    let (model, whole) = (tiny(), tiny());
    let server = serve(&model.path, &[]);
    let (expected, _) = server.complete(0, PROMPT);
    File::options().write(true).open(&model.path).unwrap().set_len(100_000).unwrap();
    let (status, answer) = server.call("/completion", &[], short(""));
    assert!(status == 503 && answer.to_string().contains("truncated"), "{answer}");
    let (status, answer) = server.call("/ready", &[], None);
    assert!(status == 503 && answer.to_string().contains("truncated"), "{answer}");
    assert_eq!(server.status_of("/health"), 200);
    overwrite(&model.path, &whole.path);
    wait_until_ready(&server);
    assert_eq!(server.complete(0, PROMPT).0, expected);
}

#[test]
fn a_reload_under_a_tight_limit_keeps_the_context() {
    let model = tiny_with(|metadata, _| drop(metadata.insert("qwen35.context_length", Key::U32(200_000))));
    let server = serve(&model.path, &["--max-memory", "200M"]);
    let context = || server.status()["maximum_context_tokens"].as_u64().unwrap();
    let (before, (expected, _)) = (context(), server.complete(0, PROMPT));
    touch(&model.path);
    assert_eq!(server.complete(0, PROMPT).0, expected);
    assert!(before < 200_000 && context() >= before, "{before} became {}", context());
}

#[test]
fn a_later_part_of_a_split_model_is_watched_too() {
    let split = |model: &Tiny| -> [PathBuf; 2] {
        let whole = Gguf::open(model.path.as_ref()).unwrap();
        [0, 1].map(|part| {
            let (mut keys, mut tensors) = (whole.metadata().clone(), whole.tensors().clone());
            keys.insert("split.count", Key::U32(2));
            keys.insert("split.no", Key::U32(part));
            tensors.retain(|name, _| name.starts_with("blk.") == (part == 0));
            let path = model.folder.path().join(format!("tiny-0000{}-of-00002.gguf", part + 1));
            write_gguf(File::create(&path).unwrap(), &keys, &tensors).unwrap();
            path
        })
    };
    let (model, other) = (tiny(), retrained());
    let (parts, other_parts) = (split(&model), split(&other));
    let server = serve(parts[0].to_str().unwrap(), &[]);
    server.complete(0, PROMPT);
    overwrite(&parts[1], &other_parts[1]);
    assert_eq!(server.complete(0, PROMPT), (fresh(&other.path), 0));
}

#[test]
fn a_draft_that_is_half_written_is_left_out_until_it_is_whole() {
    let folder = tempfile::tempdir().unwrap();
    let published = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../e2e/tiny");
    let copy = |name: &str| overwrite(folder.path().join(name), published.join("draft").join(name));
    ["config.json", "model.safetensors"].into_iter().for_each(copy);
    let flags = ["--draft-model", folder.path().to_str().unwrap(), "--verify-rows", "all"];
    let server = serve(published.join("target").to_str().unwrap(), &flags);
    let expected = probabilities(&server, "");
    File::create(folder.path().join("model.safetensors")).unwrap();
    assert_eq!(probabilities(&server, ""), expected);
    copy("model.safetensors");
    assert_eq!(probabilities(&server, ""), expected);
    let log = server.finish();
    let places =
        ["cannot use the draft", "Drafting with mtp", "Drafting with dflash2"].map(|line| log.find(line));
    assert!(places[0].is_some() && places.is_sorted(), "{log}");
}

#[test]
fn a_projector_that_is_half_written_is_left_out_until_it_is_whole() {
    let model = thinking();
    let projector = put_projector(&model, 32);
    let server = serve(&model.path, &["--max-image-pixels", "65536"]);
    let sees = || {
        probabilities(&server, "");
        server.models()[0]["vision"].clone()
    };
    assert_eq!(sees(), true);
    File::create(projector).unwrap();
    assert_eq!(sees(), false);
    put_projector(&model, 32);
    assert_eq!(sees(), true);
}

#[test]
fn in_a_library_only_that_model_waits_for_the_copy_to_end() {
    let (model, other) = (tiny(), llama());
    let folder = model.folder.path();
    overwrite(folder.join("steady.gguf"), &model.path);
    let settings = folder.join("settings");
    let mut command = riffle(&["serve", "--idle-release", "0.2s", "--model-dir", folder.to_str().unwrap()]);
    let server = &Server::start(command.arg("--model-settings").arg(settings));
    let old = probabilities(server, "tiny");
    touch(&model.path);
    assert_eq!(probabilities(server, "tiny"), old);

    let (mut copy, bytes) = (File::create(&model.path).unwrap(), fs::read(&other.path).unwrap());
    let is_answered = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut rest = &bytes[..];
            while !is_answered.load(SeqCst) {
                std::io::copy(&mut (&mut rest).take(1), &mut copy).unwrap();
                std::thread::sleep(Duration::from_millis(10));
            }
            copy.write_all(rest).unwrap();
            drop(copy);
        });
        let waiting = scope.spawn(|| probabilities(server, "tiny"));
        let steady = server.call("/completion", &[], short("steady")).1;
        is_answered.store(true, SeqCst);
        assert_eq!(steady["completion_probabilities"], old);
        assert_eq!(waiting.join().unwrap(), probabilities(&serve(&other.path, &[]), ""));
    });
}

#[test]
fn a_chat_in_the_terminal_goes_on_with_the_new_file() {
    let (model, other) = (tiny(), llama());
    let mut child = riffle(&["run", &model.path, "--max-tokens", "3"]).spawn().unwrap();
    let (mut input, mut log) =
        (child.stdin.take().unwrap(), BufReader::new(child.stderr.take().unwrap()).lines());
    let mut wait_for = |words: &str| assert!(log.any(|line| line.unwrap().contains(words)), "{words}");
    writeln!(input, "Hello").unwrap();
    wait_for("tok/s");
    overwrite(&model.path, &other.path);
    writeln!(input, "Hello").unwrap();
    drop(input);
    ["the file has changed", "(llama", "tok/s"].into_iter().for_each(&mut wait_for);
    assert!(child.wait().unwrap().success());
}
