//! Streams as they happen: waiting, leaving, failing and shutting down.

use std::collections::BTreeSet;
use std::sync::mpsc;

use serde_json::json;

use crate::harness::{CHAT, COMPLETIONS, CONTEXT, ENDLESS, LLAMA, ROUTES, Server, body, recite, text};
use crate::http::PATIENCE;

/// How many requests a scripted engine runs at once.
const LANES: u32 = 4;

/// The model takes a step for each message sent, and runs freely once the sender is dropped.
fn stepped(reply: &str) -> (Server, mpsc::Sender<()>) {
    let (next, (step, steps)) = (recite(reply), mpsc::channel());
    let server = Server::scripted(CONTEXT, move |sequence| {
        steps.recv().ok();
        next(sequence)
    });
    (server, step)
}

#[test]
fn each_token_arrives_before_the_next_is_computed() {
    for route in ROUTES {
        let (server, step) = stepped("Hello world");
        let mut stream = server.stream(route, json!({}));
        for expected in ["Hello", " world"] {
            step.send(()).unwrap();
            let piece = std::iter::from_fn(|| stream.data()).find(|entry| !text(entry).is_empty());
            assert_eq!(text(&piece.unwrap()), expected);
        }
        drop(step);
    }
}

#[test]
fn a_waiting_stream_shows_signs_of_life() {
    let (server, step) = stepped("Hello");
    let mut running = server.stream(CHAT, json!({}));
    assert_eq!(running.data().unwrap()["choices"][0]["delta"]["role"], "assistant");
    assert_eq!(running.data().unwrap()["choices"][0]["delta"], json!({}));
    let [mut queued, mut llama] = [COMPLETIONS, LLAMA].map(|route| server.stream(route, json!({})));
    assert_eq!(queued.data().unwrap()["choices"][0]["text"], "");
    assert!(llama.event().unwrap().starts_with(':'));
    drop(step);
    for stream in [running, queued, llama] {
        assert_eq!(stream.all_data().iter().map(text).collect::<String>(), "Hello");
    }
}

#[test]
fn a_client_that_leaves_frees_its_lane() {
    for stream in [false, true] {
        let (report, reports) = mpsc::channel();
        let server = Server::scripted(ENDLESS, move |sequence| {
            report.send(sequence[0]).ok();
            0
        });
        let endless = |first| server.send(LLAMA, &json!({ "prompt": [first], "stream": stream }));
        let clients: Vec<_> = (0..LANES).map(endless).collect();
        let mut running = BTreeSet::new();
        while running.len() < clients.len() {
            running.insert(reports.recv_timeout(PATIENCE).unwrap());
        }
        drop(clients);
        assert_eq!(text(&server.whole(LLAMA, json!({ "n_predict": 1 }))), "!");
    }
}

#[test]
fn simultaneous_streams_keep_their_own_text() {
    let server = Server::scripted(CONTEXT, |sequence| sequence[0]);
    let letters = ["a", "b", "c", "d", "e", "f"];
    let streams = letters.map(|letter| server.stream(COMPLETIONS, json!({ "prompt": letter })));
    for (stream, letter) in streams.into_iter().zip(letters) {
        assert_eq!(stream.all_data().iter().map(text).collect::<String>(), letter.repeat(16));
    }
}

#[test]
fn failures_are_reported_until_the_engine_gives_up() {
    let server = Server::scripted(CONTEXT, |_| panic!("a fault that the test asks for"));
    for route in [CHAT, COMPLETIONS] {
        assert_eq!(server.get("/ready").status, 200);
        assert_eq!(
            server.stream(route, json!({})).all_data().last().unwrap()["error"]["code"],
            "engine_failed"
        );
    }
    assert_eq!(server.post(LLAMA, &body(LLAMA, json!({}))).json(500)["error"]["code"], "engine_failed");

    let refused = server.post(LLAMA, &body(LLAMA, json!({})));
    assert_eq!(refused.header("retry-after"), Some("1"));
    assert_eq!(refused.json(503)["error"]["code"], "engine_stopped");
    assert_eq!(["/health", "/ready"].map(|route| server.get(route).status), [200, 503]);
}

#[test]
fn shutting_down_ends_open_streams_with_an_error() {
    let (mut server, step) = stepped("Hello");
    let stream = server.stream(CHAT, json!({}));
    server.stop();
    assert_eq!(stream.all_data().last().unwrap()["error"]["code"], "server_shutdown");
    drop(step);
}
