//! Requests that wait, run out of time, or are abandoned before their first token.

use std::sync::mpsc;

use riffle_engine::Settings;
use serde_json::{Value, json};

use crate::harness::{ENDLESS, LLAMA, ROUTES, Server, body};
use crate::http::{PATIENCE, Sent};

/// Runs one request at a time, and never ends a reply by itself.
fn one_lane(queue_size: usize, mut watch: impl FnMut(&[u32]) + Send + 'static) -> Server {
    let settings = Settings { max_running: 1, queue_size, ..Settings::default() };
    Server::with_engine(settings, move |sequence| {
        watch(sequence);
        0
    })
}

fn occupy(server: &Server) -> Sent {
    let client = server.send(LLAMA, &json!({ "prompt": [0] }));
    server.await_status("/requests/running", 1);
    client
}

fn count(status: &Value, pointer: &str) -> u64 {
    status.pointer(pointer).unwrap().as_u64().unwrap()
}

#[test]
fn a_full_queue_says_when_to_try_again() {
    let server = one_lane(1, |_| ());
    let running = occupy(&server);
    for (route, stream) in ROUTES.into_iter().zip([false, true, false]) {
        let refused = server.post(route, &body(route, json!({ "stream": stream })));
        assert_eq!(refused.header("retry-after"), Some("1"));
        assert_eq!(refused.json(503)["error"]["code"], "frontend_overloaded");
    }
    drop(running);
    assert_eq!(server.await_status("/active_requests", 0)["requests"]["refused"], 3);
    server.whole(LLAMA, json!({ "n_predict": 1 }));
}

#[test]
fn a_timeout_ends_a_request_that_is_running_or_queued() {
    let (server, request) = (one_lane(8, |_| ()), json!({ "timeout": 0.01, "max_tokens": -1 }));
    for is_queued in [false, true] {
        let _ahead = is_queued.then(|| occupy(&server));
        for route in ROUTES {
            let whole = server.post(route, &body(route, request.clone())).json(504);
            let last = server.stream(route, request.clone()).all_data().pop().unwrap();
            assert_eq!([&whole["error"]["code"], &last["error"]["code"]], ["request_timeout"; 2]);
        }
    }
}

#[test]
fn a_timeout_too_long_for_any_clock_is_harmless() {
    let reply = one_lane(1, |_| ()).whole(LLAMA, json!({ "timeout": 1e300, "n_predict": 1 }));
    assert_eq!(reply["stop_type"], "limit");
}

#[test]
fn the_most_urgent_request_leaves_the_queue_first() {
    let (report, reports) = mpsc::channel();
    let server = one_lane(8, move |sequence| {
        if sequence[0] != 0 {
            report.send(sequence[0]).unwrap();
        }
    });
    let running = occupy(&server);
    let _queued = [(1, "background"), (2, "normal")].map(|(id, priority)| {
        let client = server.send(LLAMA, &json!({ "prompt": [id], "priority": priority, "n_predict": 1 }));
        server.await_status("/requests/waiting", id);
        client
    });
    drop(running);
    assert_eq!([(); 2].map(|()| reports.recv_timeout(PATIENCE).unwrap()), [2, 1]);
}

#[test]
fn a_client_that_leaves_the_queue_is_never_computed() {
    for stream in [false, true] {
        let server = one_lane(8, |_| ());
        let running = occupy(&server);
        let queued = server.send(LLAMA, &json!({ "prompt": [1, 2, 3], "stream": stream }));
        server.await_status("/requests/waiting", 1);
        drop(queued);
        server.await_status("/requests/cancelled", 1);
        drop(running);
        assert_eq!(server.await_status("/active_requests", 0)["metrics"]["computed_tokens"], 1);
    }
}

#[test]
fn a_client_that_leaves_during_its_prefill_stops_it() {
    for stream in [false, true] {
        let server = one_lane(8, |_| ());
        let client = server.send(LLAMA, &json!({ "prompt": vec![1; ENDLESS - 1], "stream": stream }));
        server.await_status("/requests/running", 1);
        drop(client);
        let status = server.await_status("/requests/cancelled", 1);
        assert_eq!(count(&status, "/metrics/generated_tokens"), 0);
        assert!(count(&status, "/metrics/computed_tokens") < ENDLESS as u64 - 1);
    }
}
