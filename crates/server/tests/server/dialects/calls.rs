use serde_json::{Value, json};

use super::*;

#[test]
fn reasoning_text_and_parallel_calls_arrive_apart() {
    let value = "\t𠮷🦦ё \"use\" </tool_call>\n";
    let server =
        saying(&format!("Hm.\n</think>\n\nOn it.\n\n{}\n{}", call("f", "s", value), call("f", "n", "3")));
    for route in DIALECTS {
        let expected = Said {
            reasoning: "Hm.".into(),
            content: "On it.".into(),
            calls: vec![("f".into(), json!({ "s": value })), ("f".into(), json!({ "n": 3 }))],
            stop: pick(route, ["tool_calls", "completed", "tool_use"]).into(),
        };
        assert_eq!(ask(&server, route, merge([with_f(route), think(route)])), expected);
    }
}

#[test]
fn a_call_cut_by_the_limit_is_not_reported_as_finished() {
    let server = saying(&call("f", "s", &"0123456789".repeat(20)));
    for route in DIALECTS {
        let request = merge([with_f(route), limit(route, 60)]);
        let (whole, events) =
            (server.whole(route, request.clone()), server.stream(route, request).all_data());
        let (whole, streamed) = (fold::whole(route, &whole), fold::stream(route, &events));
        assert_eq!([&whole.stop, &streamed.stop], [pick(route, ["length", "incomplete", "max_tokens"]); 2]);
        assert_eq!(streamed.calls, [("f".into(), Value::Null)]);
        assert_eq!(whole.calls.len(), pick(route, [1, 1, 0]));
        assert!(events.iter().all(|event| event["type"] != "response.function_call_arguments.done"));
    }
}

#[test]
fn a_call_cut_by_the_end_of_the_turn_is_not_reported_as_finished() {
    let server = saying("<tool_call>\n<function=f>\n<parameter=s>\nhalf");
    for route in DIALECTS {
        let said = fold::stream(route, &server.stream(route, with_f(route)).all_data());
        assert_eq!(said.stop, pick(route, ["length", "incomplete", "max_tokens"]));
    }
}

#[test]
fn large_bounds_and_empty_objects_are_accepted() {
    let server = saying(&call("f", "s", "x"));
    let bounded =
        json!({ "type": "object", "properties": { "s": { "type": "string", "maxLength": 500_000 } } });
    for route in DIALECTS {
        for schema in [bounded.clone(), json!({ "type": "object", "properties": {} })] {
            assert_eq!(
                ask(&server, route, tool(route, schema, false)).calls,
                [("f".into(), json!({ "s": "x" }))]
            );
        }
    }
}

/// A query, a call to `f`, and `result` as its output.
pub fn tool_loop(route: &str, result: Value) -> Value {
    let (query, arguments) = (json!({ "role": "user", "content": "Go" }), r#"{"s": "x"}"#);
    let function = json!({ "name": "f", "arguments": arguments });
    let histories = [
        json!([
            query,
            { "role": "assistant", "content": "On it.", "reasoning_content": "Hm.",
              "tool_calls": [{ "id": "c", "type": "function", "function": function }] },
            { "role": "tool", "tool_call_id": "c", "content": result },
        ]),
        json!([
            query,
            { "type": "reasoning", "summary": [{ "type": "summary_text", "text": "Hm." }] },
            { "role": "assistant", "content": [{ "type": "output_text", "text": "On it." }] },
            { "type": "function_call", "call_id": "c", "name": "f", "arguments": arguments },
            { "type": "function_call_output", "call_id": "c", "output": result },
        ]),
        json!([
            query,
            { "role": "assistant", "content": [
                { "type": "thinking", "thinking": "Hm.", "signature": "made up" },
                { "type": "text", "text": "On it." },
                { "type": "tool_use", "id": "c", "name": "f", "input": { "s": "x" } },
            ] },
            { "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "c", "content": result }] },
        ]),
    ];
    merge([json!({ history_field(route): pick(route, histories) }), with_f(route), think(route)])
}

#[test]
fn one_history_is_one_prompt_in_every_dialect() {
    let server = saying("Done");
    let rendered = server.post("/apply-template", &tool_loop(CHAT, "42".into())).json(200)["prompt"].take();
    let turn = format!("<think>\nHm.\n</think>\n\nOn it.\n\n{}<|im_end|>", call("f", "s", "x"));
    assert!(rendered.as_str().unwrap().contains(&turn), "{rendered}");
    assert!(rendered.as_str().unwrap().contains("<tool_response>\n42\n</tool_response>"), "{rendered}");
    for route in DIALECTS {
        assert_eq!(prompt_text(&server, route, tool_loop(route, "42".into())), rendered, "{route}");
    }
}
