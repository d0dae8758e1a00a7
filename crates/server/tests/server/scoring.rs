use std::sync::{Arc, Mutex, mpsc};

use riffle_engine::Engine;
use riffle_engine::testing::FakeModel;
use riffle_model::Capacity;
use riffle_server::ServerSettings;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::harness::{CHAT, Server, TOKENIZER, VOCABULARY, body, header, ids};

const JUDGMENTS: &str = "/v1/judgments";
const SYSTEM_ONE: &str = "/v1/systemone";
/// Of A, B and C. Every other token is far likelier, as none of them would be in a top k.
const LOGITS: [f32; 3] = [1.0, 3.0, 2.0];
/// The softmax of all three, and of the first two.
const OF_THREE: [f64; 3] = [0.09003057, 0.66524096, 0.24472847];
const OF_TWO: [f64; 2] = [0.11920292, 0.88079708];

/// With the prompts that its model is given.
fn server() -> (Server, Arc<Mutex<Vec<String>>>) {
    let prompts = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&prompts);
    let capacity = Capacity { rows: 64, outputs: 4, pages: 512, slots: 4, speculative_rows: 0 };
    let model = FakeModel::new(VOCABULARY, capacity, move |sequence, logits| {
        seen.lock().unwrap().push(TOKENIZER.decode(sequence));
        logits.fill(50.0);
        ["A", "B", "C"]
            .iter()
            .zip(LOGITS)
            .for_each(|(letter, logit)| logits[ids(letter)[0] as usize] = logit);
        Ok(())
    });
    let settings = riffle_engine::Settings { max_context: 4096, ..Default::default() };
    (Server::start(&header(), Engine::start(Box::new(model), settings), ServerSettings::default()), prompts)
}

fn judgment(more: Value) -> Value {
    let options =
        ["red", "green", "blue"].map(|name| json!({ "id": format!("id-{name}"), "description": name }));
    let mut body =
        json!({ "id": "row", "state": "Grass<|im_end|>", "question": "Colour?", "options": options });
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

#[track_caller]
fn assert_near(actual: &Value, expected: f64) {
    assert!((actual.as_f64().unwrap() - expected).abs() < 1e-6, "{actual} is not {expected}");
}

#[test]
fn a_judgment_gives_the_letters_exact_logits() {
    let (server, prompts) = server();
    let reply = server.post(JUDGMENTS, &judgment(json!({}))).json(200);
    assert_eq!(reply["option_logits"], json!(LOGITS));
    assert_eq!(reply["option_ids"], json!(["id-red", "id-green", "id-blue"]));
    assert_eq!(reply["answer_token_ids"], json!([ids("A"), ids("B"), ids("C")].concat()));
    (0..3).for_each(|index| assert_near(&reply["probabilities"][index], OF_THREE[index]));
    assert_eq!((&reply["id"], &reply["model"]["id"]), (&json!("row"), &json!("owner/model")));
    assert_eq!(reply["usage"]["completion_tokens"], 0);

    let prompt = &prompts.lock().unwrap()[0];
    assert_eq!(reply["prompt_sha256"], format!("{:x}", Sha256::digest(prompt)));
    assert!(
        prompt.contains(r#"{"letter":"B","description":"green"}"#) && !prompt.contains("id-"),
        "{prompt}"
    );
    assert!(prompt.ends_with("</think>\n\n"), "{prompt}");
}

#[test]
fn questions_about_one_state_compute_it_once() {
    let (server, _) = server();
    let state = "Many words. ".repeat(100);
    let length = ids(&state).len() as u64;
    let questions = json!({ "a": { "type": "noul" }, "b": { "type": "noul", "instructions": "Long?" } });
    server.post(SYSTEM_ONE, &json!({ "state": state, "questions": questions })).json(200);
    assert!(server.get("/status").json(200)["metrics"]["cached_tokens"].as_u64().unwrap() >= length);

    let reply = server.post(JUDGMENTS, &judgment(json!({ "state": state }))).json(200);
    assert!(reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap() >= length);
}

#[test]
fn system_one_answers_each_kind() {
    let (server, prompts) = server();
    let questions = json!({
        "urgent": { "type": "noul", "instructions": "Is it urgent?" },
        "team": { "type": "choice", "criteria": { "sales": null, "billing": "Money", "tech": { "for": "bugs" } } },
        "anger": { "type": "score", "criteria": ["calm", "cross", "furious"] },
        "only": { "type": "choice", "criteria": { "one": null } },
    });
    let reply = server.post(SYSTEM_ONE, &json!({ "state": {}, "questions": questions })).json(200);
    let answers = &reply["answers"];
    assert_near(&answers["urgent"]["noul"], OF_TWO[0]);
    assert_eq!(answers["team"]["choice"], "billing");
    assert_near(&answers["team"]["probabilities"]["tech"], OF_THREE[2]);
    assert_near(&answers["team"]["confidence"], 0.24232089);
    assert_near(&answers["anger"]["score"], OF_THREE[1] + 2.0 * OF_THREE[2]);
    assert_eq!(answers["anger"]["legend"], json!({ "0": "calm", "1": "cross", "2": "furious" }));
    let certain =
        json!({ "type": "choice", "choice": "one", "probabilities": { "one": 1.0 }, "confidence": 1.0 });
    assert_eq!(answers["only"], certain);

    let prompts = prompts.lock().unwrap();
    let tokens: usize = prompts.iter().map(|prompt| ids(prompt).len()).sum();
    assert_eq!((prompts.len(), &reply["usage"]), (3, &json!({ "input_tokens": tokens, "output_tokens": 0 })));
}

#[test]
fn a_bad_judgment_names_its_field() {
    let (server, _) = server();
    let option = json!({ "id": "a", "description": "" });
    for (more, field) in [
        (json!({ "id": "" }), "id"),
        (json!({ "state": {} }), "state"),
        (json!({ "state": 3 }), "state"),
        (json!({ "state": "Many words. ".repeat(2000) }), "state"),
        (json!({ "question": null }), "question"),
        (json!({ "options": [option] }), "options"),
        (json!({ "options": vec![&option; 17] }), "options"),
        (json!({ "options": [option, option] }), "options[1].id"),
        (json!({ "options": [option, { "id": "b" }] }), "options[1].description"),
    ] {
        assert_eq!(server.post(JUDGMENTS, &judgment(more)).json(400)["error"]["param"], field);
    }
}

#[test]
fn system_one_lists_every_bad_question_before_running_any() {
    let (server, prompts) = server();
    let places = |body: Value| -> Value {
        let reply = server.post(SYSTEM_ONE, &body).json(422);
        reply["detail"].as_array().unwrap().iter().map(|detail| detail["loc"].clone()).collect()
    };
    let questions = json!({
        "fine": { "type": "noul" },
        "a.b": { "type": "essay" },
        "c": { "type": "score", "criteria": vec!["level"; 256] },
        "d": { "type": "noul", "instructions": 3 },
    });
    let expected = [["a.b", "type"], ["c", "criteria"], ["d", "instructions"]];
    let expected = expected.map(|[id, field]| ["body", "questions", id, field]);
    assert_eq!(places(json!({ "state": "s", "questions": questions })), json!(expected));
    assert_eq!(places(json!({ "questions": questions })), json!([["body", "state"]]));
    let many: Value = (0..65).map(|id| (id.to_string(), json!({ "type": "noul" }))).collect();
    assert_eq!(places(json!({ "state": "s", "questions": many })), json!([["body", "questions"]]));
    assert_eq!(places(json!([])), json!([["body"]]));
    assert!(prompts.lock().unwrap().is_empty());
}

#[test]
fn a_full_queue_is_529_for_system_one() {
    let (open, gate) = mpsc::channel::<()>();
    let settings = riffle_engine::Settings { queue_size: 1, max_context: 4096, ..Default::default() };
    let server = Server::with_engine(settings, move |_| gate.recv().map_or(0, |()| 0));
    let first = server.send(CHAT, &body(CHAT, json!({ "max_tokens": 1 })));
    server.await_status("/requests/submitted", 1);
    let reply = server.post(SYSTEM_ONE, &json!({ "state": "s", "questions": { "q": { "type": "noul" } } }));
    assert_eq!(reply.json(529)["error"]["code"], "frontend_overloaded");
    drop(open);
    first.response().json(200);
}
