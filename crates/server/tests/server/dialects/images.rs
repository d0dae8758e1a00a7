//! Images and PDFs, as far as the prompt.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::calls::tool_loop;
use super::{
    DIALECTS, ROOMY, assert_blames, error_message, history_field, merge, pick, prompt_text, saying, user,
};
use crate::harness::{CHAT, CONTEXT, COUNT, MESSAGES, RESPONSES, Server, body};
use crate::media::fixture;

/// The tokens of a small square image.
fn square() -> String {
    format!("<|vision_start|>{}<|vision_end|>", "<|image_pad|>".repeat(64))
}

fn url(bytes: &[u8]) -> String {
    format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(bytes))
}

fn source(kind: &str, url: &str) -> Value {
    match url.split_once(',') {
        Some((_, data)) => json!({ "type": kind, "source": { "type": "base64", "data": data } }),
        None => json!({ "type": kind, "source": { "type": "url", "url": url } }),
    }
}

fn image(route: &str, url: &str) -> Value {
    let chat = json!({ "type": "image_url", "image_url": { "url": url, "detail": "auto" } });
    pick(route, [chat, json!({ "type": "input_image", "image_url": url }), source("image", url)])
}

fn document(route: &str, url: &str) -> Value {
    let chat = json!({ "type": "file", "file": { "filename": "a.pdf", "file_data": url } });
    pick(route, [chat, json!({ "type": "input_file", "file_data": url }), source("document", url)])
}

fn dot(route: &str) -> Value {
    image(route, &url(&fixture("dot.png")))
}

#[test]
fn every_dialect_takes_images_and_pdfs_from_users_and_tools() {
    let server = Server::seeing(ROOMY);
    for route in DIALECTS {
        let pdf = document(route, &url(&fixture("report.pdf")));
        let content = json!([dot(route), { "type": "text", "text": "and" }, dot(route), pdf]);
        for request in [user(route, content.clone()), tool_loop(route, content)] {
            let prompt = prompt_text(&server, route, merge([request, json!({ "cache_prompt": false })]));
            assert!(
                prompt.contains(&format!("\n{0}and{0}[PDF page 1 of 2]\nQuarterly", square())),
                "{prompt}"
            );
            assert_eq!(prompt.matches("<|vision_end|>").count(), 4);
        }
    }
}

#[test]
fn base64_may_be_bare_broken_into_lines_or_unpadded() {
    let (server, encoded) = (Server::seeing(ROOMY), BASE64_STANDARD.encode(fixture("clear.gif")));
    let (head, tail) = encoded.strip_suffix('=').unwrap().split_at(76);
    let part = json!({ "type": "image_url", "image_url": format!("{head}\r\n{tail}\n") });
    assert!(prompt_text(&server, CHAT, user(CHAT, [part])).contains("<|image_pad|>"));
}

#[test]
fn a_document_may_be_made_of_blocks() {
    let blocks = json!([{ "type": "text", "text": "Figure:" }, dot(MESSAGES)]);
    let part = json!({ "type": "document", "source": { "type": "content", "content": blocks } });
    let prompt = prompt_text(&Server::seeing(ROOMY), MESSAGES, user(MESSAGES, [part]));
    assert!(prompt.contains(&format!("Figure:{}", square())), "{prompt}");
}

#[test]
fn other_routes_know_of_images() {
    let (server, request) = (Server::seeing(CONTEXT), user(MESSAGES, [dot(MESSAGES)]));
    assert_eq!(server.whole(COUNT, request.clone())["input_tokens"], server.prompt(MESSAGES, request).len());
    let applied = server.post("/apply-template", &user(CHAT, [dot(CHAT)])).json(200);
    assert!(applied["prompt"].as_str().unwrap().contains("\n<|vision_start|><|image_pad|><|vision_end|><"));
    let model = &server.get("/v1/models").json(200)["data"][0];
    assert_eq!(
        (&model["vision"], &model["input_modalities"]),
        (&json!(true), &json!(["text", "image", "pdf"]))
    );
    assert_eq!(server.get("/props").json(200)["modalities"]["vision"], true);
}

#[test]
fn a_stored_response_keeps_its_images() {
    let server = Server::seeing(ROOMY);
    let first = server.whole(RESPONSES, user(RESPONSES, [dot(RESPONSES)]));
    let next = json!({ "previous_response_id": first["id"], "cache_prompt": false });
    assert!(prompt_text(&server, RESPONSES, next).contains(&square()));
}

#[test]
fn images_that_fill_the_context_overflow_it() {
    let server = Server::seeing(CONTEXT);
    let many = |route| user(route, vec![dot(route); 8]);
    assert_eq!(server.post(CHAT, &many(CHAT)).json(400)["error"]["code"], "context_length_exceeded");
    let tokens = &server.whole(COUNT, many(MESSAGES))["input_tokens"];
    let error = server.post(MESSAGES, &body(MESSAGES, many(MESSAGES))).json(400);
    assert!(error_message(MESSAGES, &error).starts_with(&format!("prompt is too long: {tokens} tokens")));
}

#[test]
fn a_bad_file_is_refused_with_its_field_and_cause() {
    let server = Server::seeing(ROOMY);
    for route in DIALECTS {
        let refused = |part: Value, field: &str, cause: &str| {
            let error = server.post(route, &body(route, user(route, [dot(route), part]))).json(400);
            let (message, part) =
                (error_message(route, &error), format!("{}[0].content[1]", history_field(route)));
            assert!(
                message.starts_with(&format!("{part}.{field}: ")) && message.contains(cause),
                "{message}"
            );
            server.whole(route, user(route, [dot(route)]));
        };
        let field = pick(route, ["image_url.url", "image_url", "source.data"]);
        refused(image(route, &url(&fixture("noise.png")[..999])), field, "corrupt");
        refused(image(route, &url(&fixture("enormous.png"))), field, "9000x9000");
        refused(image(route, "data:image/png;base64,?"), field, "not base64");
        let own_address = format!("http://{}/health", server.address);
        refused(image(route, &own_address), &field.replace("data", "url"), "never fetches");
        let field = pick(route, ["file.file_data", "file_data", "source.data"]);
        refused(document(route, &url(&fixture("locked.pdf"))), field, "encrypted");
        refused(document(route, &url(b"PK")), field, "not a PNG");
        refused(json!({ "type": "input_audio" }), "type", "only text, images and PDFs");
    }
    let stored = json!({ "type": "input_file", "file_id": "file-1" });
    assert_blames(&server, RESPONSES, user(RESPONSES, [stored]), "input[0].content[0].file_id");
}

#[test]
fn only_users_and_tools_send_images() {
    let server = Server::seeing(ROOMY);
    for (route, role) in DIALECTS.into_iter().flat_map(|route| [(route, "system"), (route, "assistant")]) {
        let request = json!({ history_field(route): [{ "role": role, "content": [dot(route)] }] });
        let message = error_message(route, &server.post(route, &body(route, request)).json(400));
        assert!(message.ends_with(&format!(": {role} messages cannot hold images or PDFs")), "{message}");
    }
}

#[test]
fn what_no_model_takes_becomes_a_note_in_a_tools_result() {
    let server = Server::seeing(ROOMY);
    for route in DIALECTS {
        let request = tool_loop(route, json!([{ "type": "input_audio" }, document(route, &url(b"PK"))]));
        let prompt = prompt_text(&server, route, merge([request, json!({ "cache_prompt": false })]));
        assert_eq!(prompt.matches("left out: this model reads only text, images and PDFs]").count(), 2);
    }
}

#[test]
fn a_text_model_gets_a_note_for_a_tools_file_but_refuses_a_users() {
    let server = saying("Done");
    for route in DIALECTS {
        for content in [json!([dot(route)]), json!([document(route, &url(b"%PDF-"))])] {
            let (field, mut after_result) = (history_field(route), tool_loop(route, "See below".into()));
            after_result[field].as_array_mut().unwrap().push(json!({ "role": "user", "content": content }));
            for request in [tool_loop(route, content.clone()), after_result] {
                assert!(
                    prompt_text(&server, route, request).contains("left out: this model reads only text]")
                );
            }
            let error = server.post(route, &body(route, user(route, content))).json(400);
            let blame = format!("{field}[0].content[0].type: this model reads only text, not");
            assert!(error_message(route, &error).starts_with(&blame), "{error}");
        }
    }
}
