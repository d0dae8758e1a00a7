use serde_json::json;

use super::*;

fn answer(text: &str) -> Read {
    read(&markup(CallSyntax::Xml, Start::Answer), text)
}

#[test]
fn a_string_arrives_exactly() {
    let example = format!("Write:\n{}\nand wait.", xml_call(&[("s", "x"), ("n", "1")]));
    for value in [
        "\t y = 2\n",
        "",
        "\n\n",
        " ",
        "a\r\nb\r",
        "\"𠮷🦦\" \\n \u{1}",
        "use </parameter> or </tool_call> here",
        "a </parameter></function></tool_call> b",
        "a\n</parameter>\nb",
        "a\n</parameter>",
        "a\n</function>\n</tool_call>\nb",
        "a\n<parameter=other>\nb",
        "</think> <tool_call>",
        &example,
    ] {
        assert_eq!(answer(&xml_call(&[("s", value)])), calls_to_f([json!({ "s": value })]));
        assert_eq!(
            answer(&xml_call(&[("s", value), ("n", "1")])),
            calls_to_f([json!({ "s": value, "n": 1 })])
        );
    }
}

#[test]
fn the_schema_decides_the_type() {
    let of = |name: &str| json!({ "type": name });
    let nullable = json!({ "type": ["string", "null"] });
    let either = json!({ "anyOf": [of("string"), { "$ref": "#/$defs/count" }] });
    for (schema, text, wanted) in [
        (of("string"), "007", json!("007")),
        (of("string"), "true", json!("true")),
        (of("string"), "{\"a\": 1}", json!("{\"a\": 1}")),
        (of("integer"), "3.0", json!(3)),
        (of("integer"), " -1e2 ", json!(-100)),
        (of("integer"), "9007199254740993", json!(9_007_199_254_740_993_u64)),
        (of("integer"), "3.5", json!("3.5")),
        (of("integer"), "many", json!("many")),
        (of("number"), "2.5e-3", json!(0.0025)),
        (of("boolean"), "True", json!(true)),
        (of("boolean"), "Tru", json!("Tru")),
        (of("array"), "[1,\n \"a\"]", json!([1, "a"])),
        (of("array"), "[1,", json!("[1,")),
        (json!({ "properties": {} }), "{\"a\": null}", json!({ "a": null })),
        (nullable.clone(), "None", json!(null)),
        (nullable.clone(), "Nonetheless", json!("Nonetheless")),
        (nullable, "12", json!("12")),
        (either.clone(), "12", json!(12)),
        (either.clone(), "007", json!("007")),
        (either, "12 monkeys", json!("12 monkeys")),
        (json!({ "enum": ["1", 2] }), "1", json!("1")),
        (json!({ "enum": ["1", 2] }), "2", json!(2)),
        (json!({ "allOf": [{ "oneOf": [{ "const": false }] }] }), "false", json!(false)),
        (json!({ "$ref": "#/properties/v" }), "1", json!("1")),
        (json!({}), "1", json!("1")),
    ] {
        let mut markup = markup(CallSyntax::Xml, Start::Answer);
        markup.tools[0].parameters =
            json!({ "properties": { "v": schema }, "$defs": { "count": of("integer") } });
        assert_eq!(
            read(&markup, &xml_call(&[("v", text)])),
            calls_to_f([json!({ "v": wanted })]),
            "{schema}"
        );
    }
}

#[test]
fn slightly_malformed_markup_is_recovered() {
    let sound = xml_call(&[("s", "a"), ("n", "1")]);
    for malformed in [
        sound.replace("</parameter>\n", ""),
        sound.replace("</function>\n", ""),
        sound.replace("\n</tool_call>", ""),
        sound.replace("<tool_call>\n", ""),
        sound.replace('\n', ""),
        sound.replace("\n</parameter>", "</parameter>"),
        sound.replace("=f>", "=\"f\">").replace("=s>", "= s >"),
        sound.clone() + "\n</tool_call>\n",
    ] {
        let wanted = || json!({ "s": "a", "n": 1 });
        assert_eq!(answer(&malformed), calls_to_f([wanted()]), "{malformed}");
        assert_eq!(
            answer(&format!("{malformed}\n{malformed}")),
            calls_to_f([wanted(), wanted()]),
            "{malformed}"
        );
    }
}

#[test]
fn calls_come_in_parallel_and_among_content() {
    let text = format!(" One.\n\n{}\n{}\nTwo.\n", xml_call(&[("n", "1")]), xml_call(&[]));
    let wanted = Read { content: " One.\nTwo.\n".into(), ..calls_to_f([json!({ "n": 1 }), json!({})]) };
    assert_eq!(answer(&text), wanted);
}

#[test]
fn an_undeclared_tool_is_the_clients_to_refuse() {
    assert_eq!(
        answer(&xml_call(&[("n", "1")]).replace("=f>", "=g>")).calls,
        [("g".into(), json!({ "n": "1" }))]
    );
}

#[test]
fn prose_is_not_a_call() {
    for text in [
        "Write <tool_call> first. ",
        "Write <tool_call>",
        "<tool_call><function=f> opens one",
        "<tool_call>{} or <tool_call>{\"a\": 1}",
        "See <function=f></function>\n<function=g>\n</function>",
    ] {
        assert_eq!(answer(text), prose(text));
    }
    let without_tools = Markup { tools: Vec::new(), ..markup(CallSyntax::Xml, Start::Answer) };
    assert_eq!(read(&without_tools, &xml_call(&[])), prose(&xml_call(&[])));
}

#[test]
fn a_turn_that_ends_inside_a_call_does_not_complete_it() {
    for end in
        ["a", "a\n</parameter>", "a\n</tool_call>", "a\n<tool_call>\n<function=f>\n</function>\n</tool_call>"]
    {
        let read = answer(&format!("<tool_call>\n<function=f>\n<parameter=s>\n{end}"));
        assert!(read.calls.is_empty() && read.cut.unwrap().starts_with("{\"s\":\"a"), "{end}");
    }
}
