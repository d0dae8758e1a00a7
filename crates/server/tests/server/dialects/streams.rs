//! Streams as they happen. The model is held still, so no test depends on how fast it runs.

use std::sync::mpsc;

use riffle_engine::Settings;
use serde_json::{Value, json};

use super::*;
use crate::harness::{ENDLESS, LLAMA, ids, recite};
use crate::http::Response;

/// The model says `start`, and then waits for the sender to be dropped before it says `rest`.
fn pausing(start: &str, rest: &str) -> (Server, mpsc::Sender<()>) {
    let (next, start, (hold, held)) = (recite(&format!("{start}{rest}")), ids(start), mpsc::channel());
    let server = Server::scripted(ROOMY, move |sequence| {
        if sequence.ends_with(&start) {
            held.recv().ok();
        }
        next(sequence)
    });
    (server, hold)
}

fn is_heartbeat(event: &Value) -> bool {
    let is_empty = |name| event["delta"][name] == "";
    event["choices"][0]["delta"] == json!({}) && event["choices"][0]["finish_reason"].is_null()
        || event["type"] == "response.in_progress" && event["sequence_number"] != 1
        || event["type"] == "ping"
        || ["text", "thinking", "partial_json"].into_iter().any(is_empty)
}

/// Reads on until what has come so far satisfies `is_enough`, and then up to a heartbeat.
fn until_idle(stream: &mut Response, is_enough: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    let mut events = Vec::new();
    while !(is_enough(&events) && events.last().is_some_and(is_heartbeat)) {
        events.push(stream.data().expect("the stream ended"));
    }
    events
}

#[test]
fn a_queued_stream_sends_events_and_not_comments() {
    let (server, hold) = pausing("Hello", " world");
    let mut running = server.stream(LLAMA, json!({}));
    running.data();
    let mut streams = DIALECTS.map(|route| server.stream(route, json!({})));
    let early = streams.each_mut().map(|stream| until_idle(stream, |_| true));
    drop(hold);
    for ((route, mut events), stream) in DIALECTS.into_iter().zip(early).zip(streams) {
        events.extend(stream.all_data());
        assert_eq!(fold::stream(route, &events).content, "Hello world");
    }
}

#[test]
fn arguments_stream_before_the_call_ends_and_held_markup_is_no_silence() {
    for route in DIALECTS {
        let start = "<tool_call>\n<function=f>\n<parameter=s>\nЖ\n</param";
        let (server, hold) = pausing(start, "1\n</parameter>\n</function>\n</tool_call>");
        let mut stream = server.stream(route, with_f(route));
        let mut events = until_idle(&mut stream, |events| json!(events).to_string().contains('Ж'));
        assert_ne!(events.last().unwrap()["type"], "ping", "the SDKs swallow it");
        drop(hold);
        events.extend(stream.all_data());
        assert_eq!(fold::stream(route, &events).calls, [("f".into(), json!({ "s": "Ж\n</param1" }))]);
    }
}

#[test]
fn progress_is_reported_only_on_request() {
    let server = saying("Hello");
    let long = "7".repeat(300);
    for route in [CHAT, RESPONSES, MESSAGES, LLAMA] {
        let request = merge([user(route, &*long), json!({ "prompt": (route == LLAMA).then_some(&long) })]);
        let total = server.prompt(route, merge([request.clone(), json!({ "cache_prompt": false })])).len();
        let reports = |wanted: bool| {
            let request =
                merge([request.clone(), json!({ "return_progress": wanted, "cache_prompt": false })]);
            let events = server.stream(route, request).all_data();
            Vec::from_iter(events.iter().filter_map(|event| event.get("prompt_progress").cloned()))
        };
        assert!(reports(false).is_empty());
        let reports = reports(true);
        assert!(
            reports
                .iter()
                .all(|report| report["total"] == total && report["cache"] == 0 && report["time_ms"].is_u64())
        );
        assert!(
            reports.len() > 1 && reports.is_sorted_by_key(|report| report["processed"].as_u64()),
            "{route} {reports:?}"
        );
    }
}

#[test]
fn a_prefill_lets_others_reply_and_keeps_its_work_when_abandoned() {
    for route in DIALECTS {
        let server = Server::with_engine(Settings::default(), recite("Hello"));
        let request = merge([user(route, "7".repeat(ENDLESS / 4)), json!({ "return_progress": true })]);
        let mut long = server.stream(route, request.clone());
        let progress = |stream: &mut Response, name: &str| {
            let mut events = std::iter::from_fn(|| stream.data());
            events.any(|event| event["prompt_progress"][name].as_u64() >= Some(64))
        };
        assert!(progress(&mut long, "processed"));
        assert_eq!(ask(&server, route, json!({})).content, "Hello");
        drop(long);
        server.await_status("/requests/cancelled", 1);
        assert!(progress(&mut server.stream(route, request), "cache"), "{route}");
    }
}

#[test]
fn a_failure_ends_the_stream_in_its_dialect() {
    let server = Server::with_engine(Settings::default(), |_| 0);
    let last = |route| {
        server
            .stream(route, merge([limit(route, ENDLESS), json!({ "timeout": 0.01 })]))
            .all_data()
            .pop()
            .unwrap()
    };
    let error = last(MESSAGES);
    assert_eq!([&error["type"], &error["error"]["type"]], ["error", "timeout_error"]);
    let failed = last(RESPONSES);
    assert_eq!([&failed["type"], &failed["response"]["status"]], ["response.failed", "failed"]);
    assert_eq!(failed["response"]["error"]["type"], "request_timeout");
}

#[test]
fn cached_tokens_are_counted_once() {
    for route in [RESPONSES, MESSAGES] {
        let (server, request) = (saying("Hello"), user(route, "7".repeat(100)));
        let total =
            server.prompt(route, merge([request.clone(), json!({ "cache_prompt": false })])).len() as u64;
        let cold = server.whole(route, request.clone())["usage"].take();
        let events = server.stream(route, request).all_data();
        let warm = fold::assemble(route, &events)["usage"].take();
        let totals = [&cold, &warm].map(|usage| {
            let input = usage["input_tokens"].as_u64().unwrap();
            match usage["cache_read_input_tokens"].as_u64() {
                Some(cached) => (input + cached, cached > 0),
                None => (input, usage["input_tokens_details"]["cached_tokens"] != 0),
            }
        });
        assert_eq!(totals, [(total, false), (total, true)]);
        if route == MESSAGES {
            assert_eq!(events[0]["message"]["usage"]["input_tokens"], warm["input_tokens"]);
        }
    }
}
