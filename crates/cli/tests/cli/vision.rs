//! Images and PDFs through the real server and tower.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use riffle_formats::{Gguf, Value as Key, write_gguf};
use serde_json::{Value, json};

use crate::models::{Tiny, fixture, thinking, tiny};
use crate::server::Server;
use crate::{finish, riffle, succeed};

const CHAT: &str = "/v1/chat/completions";

fn serve(model: &str, flags: &[&str]) -> Server {
    Server::start(riffle(&["serve", "--model", model]).args(flags))
}

fn encoded(owner: &str, name: &str) -> String {
    BASE64_STANDARD.encode(fs::read(fixture(owner, name)).unwrap())
}

fn part(data: &str) -> Value {
    json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{data}")}})
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn asking(content: &[Value]) -> Value {
    let messages = json!([{"role": "user", "content": content}]);
    json!({"messages": messages, "max_tokens": 1, "temperature": 0, "logprobs": true, "top_logprobs": 20})
}

fn encoded_images(server: &Server) -> u64 {
    server.status()["metrics"]["encoded_images"].as_u64().unwrap()
}

pub fn put_projector(model: &Tiny, output: u32) -> String {
    let projector = Gguf::open(Path::new(&fixture("model", "vision/mmproj.gguf"))).unwrap();
    let (mut keys, path) = (projector.metadata().clone(), model.folder.path().join("mmproj-BF16.gguf"));
    keys.insert("clip.vision.projection_dim", Key::U32(output));
    write_gguf(fs::File::create(&path).unwrap(), &keys, projector.tensors()).unwrap();
    path.to_str().unwrap().into()
}

#[test]
fn two_scaled_pngs_give_the_log_probabilities_of_transformers_and_are_encoded_once() {
    let expected: Value =
        serde_json::from_slice(&fs::read(fixture("model", "vision/chat.json")).unwrap()).unwrap();
    let flags = ["--kv-format", "f32", "--max-image-pixels", &expected["max_pixels"].to_string()];
    let server = serve(&fixture("model", "vision"), &flags);
    let [first, second] = ["vision/0.png", "vision/1.png"].map(|name| part(&encoded("model", name)));
    let request = asking(&[text("Compare"), first.clone(), text(" and"), second.clone(), text(" and")]);

    let answer = server.post(CHAT, request.clone());
    assert_eq!(answer["usage"]["prompt_tokens"], expected["prompt_tokens"]);
    let found = answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"].as_array().unwrap();
    let pairs = found.iter().zip(expected["logprobs"].as_array().unwrap());
    let error =
        pairs.map(|(a, b)| (a["logprob"].as_f64().unwrap() - b.as_f64().unwrap()).abs()).fold(0.0, f64::max);
    println!("{error:.1e}");
    assert!(found.len() == 20 && error < 1e-4, "{error}");

    let again = server.post(CHAT, request);
    assert!(again["choices"] == answer["choices"] && again["timings"]["prompt_n"].as_u64() < Some(9));
    let swapped = server.post(CHAT, asking(&[text("Compare"), second, text(" and"), first, text(" and")]));
    assert_ne!(swapped["choices"], answer["choices"]);
    assert_eq!(encoded_images(&server), 2);
}

#[test]
fn every_dialect_reaches_the_tower_with_images_and_pdfs() {
    let model = thinking();
    put_projector(&model, 32);
    let server = serve(&model.path, &["--max-image-pixels", "65536"]);
    assert_eq!(server.models()[0]["input_modalities"], json!(["text", "image", "pdf"]));

    let source = |name| json!({"type": "base64", "media_type": "any", "data": encoded("media", name)});
    let call = json!({"type": "tool_use", "id": "1", "name": "look", "input": {}});
    let result = json!({"type": "tool_result", "tool_use_id": "1", "content": [{"type": "image", "source": source("lossy.webp")}]});
    let messages = json!([
        {"role": "user", "content": [{"type": "document", "source": source("report.pdf")}]},
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result]},
    ]);
    server.post("/v1/messages", json!({"messages": messages, "max_tokens": 2}));
    let so_far = encoded_images(&server);
    assert!(so_far >= 2);
    let image = json!({"type": "input_image", "image_url": format!("data:image/jpeg;base64,{}", encoded("media", "turned.jpg"))});
    server.post(
        "/v1/responses",
        json!({"input": [{"role": "user", "content": [image]}], "max_output_tokens": 16}),
    );
    assert_eq!(encoded_images(&server), so_far + 1);
}

#[test]
fn a_bad_file_is_a_400_and_the_next_request_is_served_within_the_plan() {
    let server =
        serve(&fixture("model", "vision"), &["--max-memory", "600M", "--max-image-pixels", "1048576"]);
    let file = |name| json!({"type": "file", "file": {"file_data": encoded("media", name)}});
    for (content, cause) in [
        (part(&encoded("media", "noise.png")[..200]), "corrupt"),
        (part(&encoded("media", "enormous.png")), "9000x9000"),
        (file("locked.pdf"), "encrypted"),
        (file("stream-bomb.pdf"), "memory"),
    ] {
        let (status, answer) = server.call(CHAT, &[], Some(asking(&[content])));
        assert!(status == 400 && answer["error"]["message"].as_str().unwrap().contains(cause), "{answer}");
    }
    // The context is 512, so an image may have 256 tokens.
    let tokens =
        server.post(CHAT, asking(&[part(&encoded("media", "large.png"))]))["usage"]["prompt_tokens"].clone();
    assert!((200..=256 + 21).contains(&tokens.as_u64().unwrap()), "{tokens}");
    assert!(server.status()["memory_actual"]["peak_bytes"].as_u64() < Some(600 << 20));
}

#[test]
fn a_tower_that_is_only_found_gives_way_and_one_that_is_named_does_not() {
    let (sighted, blind, foreign) = (thinking(), tiny(), thinking());
    let projectors = [put_projector(&sighted, 32), put_projector(&blind, 32), put_projector(&foreign, 64)];
    for (model, flags, warning) in [
        (&sighted, &["--language-only"][..], None),
        (&sighted, &["--max-memory", "300M"], Some("too little memory")),
        (&blind, &[], Some("<|vision_start|>")),
        (&foreign, &[], Some("it is another model's")),
    ] {
        let server = serve(&model.path, flags);
        assert_eq!(server.log.contains("serving without vision"), warning.is_some(), "{}", server.log);
        assert!(server.log.contains(warning.unwrap_or_default()), "{}", server.log);
        let (status, answer) = server.call(CHAT, &[], Some(asking(&[part(&encoded("media", "dot.png"))])));
        assert!(
            status == 400 && answer["error"]["message"].as_str().unwrap().contains("only text"),
            "{answer}"
        );
        server.post(CHAT, asking(&[text("Hi")]));
    }
    for (projector, memory, cause) in [
        (&projectors[2], "auto", "it is another model's"),
        (&foreign.path, "auto", "not a vision projector"),
        (&projectors[0], "300M", "does not fit"),
    ] {
        let flags = ["serve", "--model", &sighted.path, "--mmproj", projector, "--max-memory", memory];
        let outcome = finish(&mut riffle(&flags), "");
        assert!(outcome.code == Some(1) && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
}

#[test]
fn a_projector_that_is_named_for_another_model_needs_the_flag_and_the_one_in_use_is_logged() {
    let model = thinking();
    let (generic, foreign) = (put_projector(&model, 32), model.folder.path().join("mmproj-Beta-9B-F16.gguf"));
    let foreign = foreign.to_str().unwrap();
    let assert_uses = |flags: &[&str], file: &str| {
        let server = serve(&model.path, &[flags, &["--max-image-pixels", "65536"]].concat());
        assert!(server.log.contains(&format!("Using the projector {file}")), "{}", server.log);
        assert_eq!(server.models()[0]["input_modalities"], json!(["text", "image", "pdf"]));
    };
    assert_uses(&[], &generic);
    fs::rename(&generic, foreign).unwrap();
    let server = serve(&model.path, &[]);
    assert!(server.log.contains("mmproj-Beta-9B-F16.gguf\" is named for another model"), "{}", server.log);
    assert_eq!(server.models()[0]["input_modalities"], json!(["text"]));
    assert_uses(&["--mmproj", foreign], foreign);
}

#[test]
fn bench_times_an_image() {
    let model = fixture("model", "vision");
    let table = succeed(
        &["bench", &model, "--mmproj", &model, "--image", "96x64", "--rows", "1", "--prompt-tokens", "0"],
        "",
    )
    .stdout;
    let line = table.lines().find_map(|line| line.strip_prefix("image 96x64")).unwrap();
    assert_eq!(
        line.split_whitespace().filter(|figure| figure.parse::<f64>().unwrap() > 0.0).count(),
        3,
        "{table}"
    );
}
