//! The JSON form, and Gemma's.

use serde_json::json;

use super::*;

fn answer(call: &str) -> Read {
    read(&markup(CallSyntax::Json, Start::Answer), &format!("<tool_call>\n{call}\n</tool_call>"))
}

fn with_arguments(arguments: &str) -> Read {
    answer(&format!(r#"{{"name": "f", "arguments": {arguments}}}"#))
}

#[test]
fn valid_json_reads_as_it_parses() {
    for arguments in [
        "{}",
        r#"{ "s" : "\t\"a\", \"b\"}\\ \u00e9\ud83e\udda6 </tool_call>" , "n" : -3 }"#,
        r#"{"other": [{"a": "]}\""}, null], "flag": true, "k\"ey": 1.5e3}"#,
    ] {
        assert_eq!(with_arguments(arguments), calls_to_f([serde_json::from_str(arguments).unwrap()]));
    }
}

#[test]
fn the_schema_decides_the_type() {
    assert_eq!(with_arguments(r#"{"s": 7, "n": "3"}"#), calls_to_f([json!({ "s": "7", "n": 3 })]));
    assert_eq!(with_arguments(r#"{"s": "007", "n": 3.0}"#), calls_to_f([json!({ "s": "007", "n": 3 })]));
    assert_eq!(with_arguments(r#"{"s": null, "n": null}"#), calls_to_f([json!({ "s": null, "n": null })]));
}

#[test]
fn slightly_malformed_json_is_recovered() {
    for call in [
        r#"{"arguments": {"s": "a"}, "name": "f"}"#,
        r#"{"name": "f", "parameters": {"s": "a"}}"#,
        r#"{"name": "f", "arguments": "{\"s\": \"a\"}"}"#,
        r#"{"name": "f", "arguments": {"s": "a",}}"#,
        r#"{"name": "f", "arguments": {"s": "a"}}}"#,
        r#"{"name": "f", "arguments": {"s": "a"}"#,
        r#"{"name": "f", "arguments": {"s": "a""#,
        "<function=f>\n<parameter=s>\na\n</parameter>\n</function>",
    ] {
        assert_eq!(answer(call), calls_to_f([json!({ "s": "a" })]), "{call}");
    }
    assert_eq!(answer(r#"{"name": "f"}"#), calls_to_f([json!({})]));
    assert_eq!(with_arguments("{\"s\": \"a \"b\"\n\\d\"}"), calls_to_f([json!({ "s": "a \"b\"\n\\d" })]));
}

#[test]
fn a_call_beyond_repair_is_never_complete() {
    assert_eq!(
        with_arguments(r#"{"n": 1, oops}"#),
        Read { cut: Some(r#"{"n":1"#.into()), ..Read::default() }
    );
}

#[test]
fn gemma_thinks_and_calls_in_its_own_way() {
    let text = "<|channel>thought\nHm.\n<channel|>Yes.\
                <|tool_call>call:f{deep:{a b:[1.5,<|\"|>x<|\"|>,true]},n:3,s:<|\"|>\"a\":{\\n}\n<b><|\"|>}<tool_call|>\
                <|tool_call>call:f{}<tool_call|>";
    let first = json!({ "deep": { "a b": [1.5, "x", true] }, "n": 3, "s": "\"a\":{\\n}\n<b>" });
    let wanted = Read { reasoning: "Hm.".into(), content: "Yes.".into(), ..calls_to_f([first, json!({})]) };
    assert_eq!(read(&markup(CallSyntax::Gemma, Start::Turn), text), wanted);
}
