//! Streams as they happen: waiting, leaving, failing and shutting down.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::sync::mpsc;

use riffle_engine::Engine;
use riffle_engine::testing::scripted;
use riffle_server::ServerSettings;
use serde_json::json;

use crate::harness::{
    CHAT, COMPLETIONS, CONTEXT, ENDLESS, LLAMA, ROUTES, Server, VOCABULARY, body, fake_model, header, recite,
    text,
};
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
fn a_failed_engine_answers_503_until_it_has_restarted() {
    let (loads, next) = mpsc::channel();
    let broken = fake_model(|_| panic!("a fault that the test asks for"));
    let engine =
        Engine::start_reloadable(broken, Box::new(move || Ok(next.recv().unwrap())), Default::default());
    let server = Server::start(&header(), engine, ServerSettings::default());
    let ask = || server.post(CHAT, &body(CHAT, json!({})));
    assert_eq!([(); 3].map(|()| ask().status), [500; 3]);
    for refused in [ask(), server.get("/ready")] {
        assert_eq!(refused.header("retry-after"), Some("1"));
        assert_eq!(refused.json(503)["error"]["code"], "engine_restarting");
    }
    assert_eq!(server.get("/health").status, 200);

    loads.send(fake_model(recite("Hello"))).unwrap();
    server.await_status("/engine_restarts", 1);
    assert_eq!((server.get("/ready").status, text(&ask().json(200))), (200, "Hello"));
}

#[test]
fn draining_takes_no_new_request_and_lets_open_ones_finish() {
    let (next, (step, steps)) = (recite("Hello world"), mpsc::channel::<()>());
    let engine = scripted(VOCABULARY, CONTEXT, move |sequence| {
        steps.recv().ok();
        next(sequence)
    });
    // Longer than the test may take, so that only the end of the last request can stop the server.
    let mut server = Server::start(
        &header(),
        engine,
        ServerSettings { drain_timeout: 100 * PATIENCE, ..ServerSettings::default() },
    );
    let _idle = TcpStream::connect(server.address).unwrap();
    let dashboard = server.get("/v1/mtplx/metrics/stream");
    assert_eq!(dashboard.status, 200);
    let stream = server.stream(CHAT, json!({}));
    server.stop();
    while TcpStream::connect(server.address).is_ok() {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    drop(step);
    assert_eq!(stream.all_data().iter().map(text).collect::<String>(), "Hello world");
    drop(server);
}

#[test]
fn shutting_down_ends_open_streams_with_an_error() {
    let (mut server, step) = stepped("Hello");
    let stream = server.stream(CHAT, json!({}));
    server.stop();
    assert_eq!(stream.all_data().last().unwrap()["error"]["code"], "server_shutdown");
    drop(step);
}
