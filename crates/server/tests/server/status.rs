//! `/status`, `/metrics` and `/v1/memory/release`.

use std::collections::BTreeMap;

use riffle_engine::{Engine, Settings};
use serde_json::json;

use crate::harness::{CONTEXT, LLAMA, MEMORY_LIMIT, Server, fake_model, header, text};

const RELEASE: &str = "POST /v1/memory/release";

/// A server that has given three tokens for a prompt of four.
fn used_once() -> Server {
    let server = Server::saying("Hello world");
    server.whole(LLAMA, json!({ "prompt": [5, 6, 7, 8] }));
    server.await_status("/requests/completed", 1);
    server
}

#[test]
fn status_counts_requests_tokens_and_memory() {
    let status = used_once().get("/status").json(200);
    let expected = json!({
        "/device": "cpu", "/loaded": true, "/maximum_context_tokens": CONTEXT, "/active_requests": 0,
        "/requests/submitted": 1, "/requests/cancelled": 0, "/requests/failed": 0,
        "/metrics/prompt_tokens": 4, "/metrics/cached_tokens": 0, "/metrics/generated_tokens": 3,
        "/cache/hits": 0, "/cache/pages_running": 0, "/disk": null,
        "/memory_limit_bytes": MEMORY_LIMIT, "/chat_template/later_system": "patched",
    });
    for (pointer, value) in expected.as_object().unwrap() {
        assert_eq!(status.pointer(pointer), Some(value), "{pointer}");
    }
    let [current, peak] =
        ["current_bytes", "peak_bytes"].map(|name| status["memory_actual"][name].as_u64().unwrap());
    assert!(1 << 20 < current && current <= peak, "{current} {peak}");
}

#[test]
fn metrics_have_the_same_counts_and_the_latencies() {
    let server = used_once();
    let response = server.get("/metrics");
    assert!(response.header("content-type").unwrap().starts_with("application/openmetrics-text"));
    let page = response.body(200);
    assert!(page.ends_with("# EOF\n"));
    let samples: BTreeMap<&str, f64> = (page.lines().filter(|line| !line.starts_with('#')))
        .map(|line| line.strip_prefix("riffle_").unwrap().split_once(' ').unwrap())
        .map(|(name, value)| (name, value.parse().unwrap()))
        .collect();
    for (name, value) in [
        ("requests_completed_total", 1),
        ("prompt_tokens_total", 4),
        ("generated_tokens_total", 3),
        ("memory_limit_bytes", MEMORY_LIMIT),
        ("queue_seconds_count", 1),
        ("first_token_seconds_count", 1),
        ("token_gap_seconds_count", 2),
        ("request_seconds_bucket{le=\"+Inf\"}", 1),
    ] {
        assert_eq!(samples.get(name), Some(&(value as f64)), "{name}");
    }
}

#[test]
fn memory_is_released_until_the_next_request_but_not_during_one() {
    let load = || fake_model(|_| 0);
    let engine = Engine::start_reloadable(load(), Box::new(move || Ok(load())), Settings::default());
    let server = Server::start(&header(), engine, riffle_server::ServerSettings::default());
    assert_eq!(server.call(RELEASE, &[], b"").json(200), json!({ "status": "ok" }));
    server.await_status("/loaded", false);
    assert_eq!(server.get("/ready").status, 200);

    assert_eq!(text(&server.whole(LLAMA, json!({ "n_predict": 1 }))), "!");
    server.await_status("/requests/completed", 1);
    let _endless = server.send(LLAMA, &json!({ "prompt": [0] }));
    assert_eq!(server.await_status("/requests/running", 1)["loaded"], true);
    assert_eq!(server.call(RELEASE, &[], b"").json(409)["error"]["code"], "engine_busy");
}

#[test]
fn all_three_need_the_key() {
    let server = Server::with_settings(riffle_server::ServerSettings {
        api_key: Some("key".into()),
        ..Default::default()
    });
    for line in ["GET /status", "GET /metrics", RELEASE] {
        assert_eq!(server.call(line, &[], b"").status, 401);
        assert_eq!(server.call(line, &[("x-api-key", "key")], b"").status, 200);
    }
}

#[test]
fn a_reply_ended_by_a_stop_string_counts_as_completed() {
    let server = Server::with_engine(Settings::default(), |_| 0);
    server.whole(LLAMA, json!({ "stop": ["!!"] }));
    assert_eq!(server.await_status("/requests/completed", 1)["requests"]["cancelled"], 0);
}
