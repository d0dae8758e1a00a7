//! Constraints reach the sampler from every dialect.

use serde_json::{Value, json};

use super::*;

fn greedy() -> Value {
    json!({ "temperature": 0 })
}

#[test]
fn a_schema_holds_the_answer_but_not_the_thinking() {
    let server = saying("Not JSON.\n</think>\n\n{\"ok\":true}");
    let schema =
        json!({ "type": "object", "properties": { "ok": { "type": "boolean" } }, "required": ["ok"] });
    for route in DIALECTS {
        let said = ask(&server, route, merge([think(route), format(route, schema.clone()), greedy()]));
        assert_eq!([said.reasoning, said.content], ["Not JSON.", "{\"ok\":true}"], "{route}");
    }
}

#[test]
fn a_schema_overrules_the_model() {
    let server = saying("No");
    let schema = json!({ "const": { "ok": true } });
    let llama = [
        json!({ "json_schema": schema }),
        json!({ "response_format": { "type": "json_object", "schema": schema } }),
    ];
    let own = DIALECTS.map(|route| (route, format(route, schema.clone())));
    for (route, format) in own.into_iter().chain(llama.map(|format| (CHAT, format))) {
        let said = ask(&server, route, merge([format, greedy()]));
        assert_eq!(serde_json::from_str::<Value>(&said.content).unwrap(), schema["const"], "{route}");
    }
}

#[test]
fn json_object_starts_an_object() {
    let (server, object) = (saying("No"), json!({ "type": "json_object" }));
    for (route, format) in
        [(CHAT, json!({ "response_format": object })), (RESPONSES, json!({ "text": { "format": object } }))]
    {
        let said = ask(&server, route, merge([format, limit(route, 8), greedy()]));
        assert!(said.content.trim_start().starts_with('{'), "{said:?}");
    }
}

#[test]
fn a_forced_strict_tool_overrules_the_model() {
    let server = saying("No");
    let schema = json!({
        "type": "object", "properties": { "s": { "type": "string", "enum": ["yes"] } },
        "required": ["s"], "additionalProperties": false,
    });
    let named = [
        json!({ "type": "function", "function": { "name": "f" } }),
        json!({ "type": "function", "name": "f" }),
        json!({ "type": "tool", "name": "f", "disable_parallel_tool_use": true }),
    ];
    let any =
        [json!("required"), json!("required"), json!({ "type": "any", "disable_parallel_tool_use": true })];
    for route in DIALECTS {
        for choices in [named.clone(), any.clone()] {
            let choice = json!({ "tool_choice": pick(route, choices), "parallel_tool_calls": false });
            let said = ask(&server, route, merge([tool(route, schema.clone(), true), choice, greedy()]));
            assert_eq!(said.calls, [("f".into(), json!({ "s": "yes" }))], "{route}");
        }
    }
}

#[test]
fn none_allows_no_call_and_serial_allows_one() {
    let server = saying(&format!("{}\n{}", call("f", "s", "a"), call("f", "s", "b")));
    for route in DIALECTS {
        let calls = |choice| {
            ask(&server, route, merge([with_f(route), choice, limit(route, 120), greedy()])).calls.len()
        };
        let none =
            json!({ "tool_choice": pick(route, [json!("none"), json!("none"), json!({ "type": "none" })]) });
        let serial = match route {
            MESSAGES => json!({ "tool_choice": { "type": "auto", "disable_parallel_tool_use": true } }),
            _ => json!({ "parallel_tool_calls": false }),
        };
        assert_eq!([json!({}), serial, none].map(calls), [2, 1, 0], "{route}");
    }
}

#[test]
fn a_custom_tools_regex_is_enforced() {
    let tool = json!({ "type": "custom", "name": "f", "format": { "type": "grammar", "syntax": "regex", "definition": "7{3}" } });
    let request = json!({ "tools": [tool], "tool_choice": "required", "parallel_tool_calls": false });
    assert_eq!(ask(&saying("No"), RESPONSES, merge([request, greedy()])).calls, [("f".into(), json!("777"))]);
}
