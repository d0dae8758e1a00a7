//! Live settings, and the routes that watch and cancel requests.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::harness::{CHAT, ENDLESS, MESSAGES, RESPONSES, Server, ids, text};

const SETTINGS: &str = "/v1/mtplx/settings";

fn set(server: &Server, changes: Value) -> Value {
    server.post(SETTINGS, &changes).json(200)
}

fn keys(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|entry| entry["key"].as_str().unwrap()).collect()
}

#[test]
fn values_snap_or_are_ignored_and_null_clears() {
    let server = Server::saying("Hello");
    let changes = json!({ "temperature": 9, "top_p": 0.5, "top_k": -1, "min_p": "low", "depth": 3, "reasoning_effort": "high" });
    let reply = set(&server, changes);
    assert_eq!(
        reply["applied"],
        json!({ "temperature": 2.0, "top_p": 0.5, "top_k": 0, "reasoning_effort": "xhigh" })
    );
    assert_eq!(reply["adjusted"][0], json!({ "key": "temperature", "requested": 9, "applied": 2.0 }));
    assert_eq!(keys(&reply["adjusted"]), ["temperature", "top_k", "reasoning_effort"]);
    assert_eq!(keys(&reply["ignored"]), ["min_p", "depth"]);
    assert_eq!(reply["reasoning_policy"]["effort_levels"], json!(["low", "medium", "xhigh"]));

    set(&server, json!({ "temperature": null }));
    let now = server.get(SETTINGS).json(200);
    assert_eq!((&now["temperature"], &now["top_p"]), (&Value::Null, &json!(0.5)));
    assert_eq!(now["sampling_defaults"]["top_p"], 1.0);
}

#[test]
fn a_reply_can_be_edited_and_sent_back_but_other_keys_are_refused() {
    let server = Server::saying("Hello");
    let mut echo = server.get(SETTINGS).json(200);
    echo["reasoning"] = "off".into();
    let reply = set(&server, echo);
    assert_eq!(
        (&reply["enable_thinking"], &reply["adjusted"], &reply["ignored"]),
        (&json!(false), &json!([]), &json!([]))
    );

    for (key, code) in [("kv_quant", "restart_required"), ("colour", "unknown_settings")] {
        let error = server.post(SETTINGS, &json!({ "top_k": 3, key: 1 })).json(400);
        assert_eq!((&error["error"]["code"], &error["error"]["param"]), (&json!(code), &json!(key)));
    }
    assert_eq!(server.get(SETTINGS).json(200)["top_k"], Value::Null);
}

#[test]
fn a_live_limit_holds_in_every_dialect_unless_the_request_has_one() {
    let server = Server::saying("one two three four five six");
    set(&server, json!({ "max_response_tokens": 2 }));
    let dialects = [
        (CHAT, "max_completion_tokens", "completion_tokens"),
        (RESPONSES, "max_output_tokens", "output_tokens"),
        (MESSAGES, "max_tokens", "output_tokens"),
    ];
    for (route, limit, count) in dialects {
        assert_eq!(server.whole(route, json!({ limit: null }))["usage"][count], 2, "{route}");
        assert_eq!(server.whole(route, json!({ limit: 3 }))["usage"][count], 3, "{route}");
    }
}

#[test]
fn live_reasoning_holds_in_every_dialect_unless_the_request_speaks() {
    let server = Server::saying("Hello");
    let thinks = |route, more| server.prompt(route, more).ends_with(&ids("<think>\n"));
    for (mode, expected) in [("on", true), ("off", false)] {
        set(&server, json!({ "reasoning": mode }));
        assert_eq!(thinks(CHAT, json!({ "reasoning_effort": null })), expected);
        assert_eq!(thinks(RESPONSES, json!({ "reasoning": null })), expected);
        assert_eq!(thinks(MESSAGES, json!({})), expected);
        assert!(thinks(CHAT, json!({ "reasoning_effort": "low" })));
        assert!(!thinks(MESSAGES, json!({ "thinking": { "type": "disabled" } })));
    }
}

#[test]
fn a_finished_request_is_in_its_stream_the_metrics_stream_and_the_snapshot() {
    let server = Server::saying("Hello");
    let mut metrics = server.get("/v1/mtplx/metrics/stream");
    assert_eq!(metrics.data().unwrap()["type"], "snapshot");
    let chunks = server.stream(CHAT, json!({})).all_data();
    let finish = &chunks[chunks.len() - 2];
    let mut envelope = finish["mtplx_stats"].clone();
    assert_eq!(envelope["completion_tokens"], finish["usage"]["completion_tokens"]);
    (envelope["id"], envelope["model"]) = (finish["id"].clone(), "owner/model".into());

    let mut next = |kind| std::iter::from_fn(|| metrics.data()).find(|event| event["type"] == kind).unwrap();
    assert_eq!(next("prefill")["id"], finish["id"]);
    assert_eq!(next("completed")["envelope"], envelope);
    let snapshot = server.get("/v1/mtplx/snapshot").json(200);
    assert_eq!((&snapshot["recent"], &snapshot["running"]), (&json!([envelope]), &json!(0)));
    assert_eq!(snapshot["totals"]["prompt_tokens"], finish["usage"]["prompt_tokens"]);
}

fn slow_and_endless() -> Server {
    let word = ids("a")[0];
    Server::scripted(ENDLESS, move |_| {
        std::thread::sleep(std::time::Duration::from_millis(2));
        word
    })
}

#[test]
fn a_running_request_shows_its_progress_and_can_be_cancelled() {
    let server = slow_and_endless();
    let mut stream = server.stream(CHAT, json!({}));
    let report =
        std::iter::from_fn(|| stream.data()).find(|chunk| chunk.get("mtplx_progress").is_some()).unwrap();
    assert!(text(&report).is_empty() && report["mtplx_progress"]["completion_tokens"].as_u64() > Some(1));
    let open = &server.get("/v1/mtplx/snapshot").json(200)["requests"][0];
    assert_eq!((&open["id"], &open["phase"]), (&report["id"], &json!("decode")));

    let route = format!("/v1/mtplx/cancel/{}", report["id"].as_str().unwrap());
    assert_eq!(server.post(&route, &json!({})).json(200)["cancelled"], true);
    assert_eq!(stream.all_data().pop().unwrap()["error"]["code"], "request_cancelled");
    server.await_status("/requests/cancelled", 1);
    assert_eq!(server.post(&route, &json!({})).json(404)["error"]["code"], "request_not_found");
}

/// `req_` and 32 hex digits of the SHA-256, as the docs give it.
fn listed_as(id: &Value) -> String {
    let digest = format!("{:x}", Sha256::digest(id.as_str().unwrap()));
    format!("req_{}", &digest[..32])
}

#[test]
fn the_metrics_do_not_open_a_stored_response() {
    let server = Server::saying("Hello");
    let mut metrics = server.get("/v1/mtplx/metrics/stream");
    assert_eq!(metrics.data().unwrap()["type"], "snapshot");
    let id = &server.whole(RESPONSES, json!({}))["id"];
    // The ids of the response's items hold this key too.
    let key = id.as_str().unwrap().strip_prefix("resp_").unwrap();

    let mut events = std::iter::from_fn(|| metrics.data());
    let is_last = |event: &Value| event["type"] == "completed";
    let shown = events.find(|event| event.to_string().contains(key) || is_last(event)).unwrap();
    assert_eq!(shown["envelope"]["id"], listed_as(id), "{shown}");
    let snapshot = server.get("/v1/mtplx/snapshot").json(200);
    assert_eq!(snapshot["recent"][0]["id"], listed_as(id));
    assert!(!format!("{shown}{snapshot}").contains(key));

    server.get(&format!("{RESPONSES}/{}", listed_as(id))).json(404);
    assert_eq!(&server.get(&format!("{RESPONSES}/resp_{key}")).json(200)["id"], id);
}

#[test]
fn a_running_response_is_cancelled_by_its_own_id_or_the_listed_one() {
    let server = slow_and_endless();
    for (done, by_own_id) in [(1, true), (2, false)] {
        let mut stream = server.stream(RESPONSES, json!({}));
        let id = &stream.data().unwrap()["response"]["id"];
        let listed = &server.get("/v1/mtplx/snapshot").json(200)["requests"][0]["id"];
        assert_eq!(listed, &listed_as(id));

        let name = if by_own_id { id } else { listed }.as_str().unwrap();
        assert_eq!(server.post(&format!("/v1/mtplx/cancel/{name}"), &json!({})).json(200)["cancelled"], true);
        assert_eq!(stream.all_data().pop().unwrap()["response"]["error"]["type"], "request_cancelled");
        server.await_status("/requests/cancelled", done);
    }
}
