//! Templates that run away, and conversations that no context could hold.

use riffle_chat::{
    Chat, Conversation, Cost, Interrupted, Message, Part, Permit, PromptError, Role, Tool, ToolCall,
};
use riffle_formats::Value;
use serde_json::json;

use crate::fixtures::{chat, gemma, header_with, published_template};

fn refusal(template: &str, variables: serde_json::Value) -> String {
    let header = header_with("qwen", "tokenizer.chat_template", Value::String(template.into()));
    let template_variables = variables.as_object().unwrap().clone();
    let conversation =
        Conversation { template_variables, ..Conversation::new(vec![Message::new(Role::User, "Hi")]) };
    Chat::from_gguf(&header).unwrap().render(&conversation).unwrap_err().to_string()
}

/// A query, and then that many rounds of a call and its result.
fn tool_loop(rounds: usize) -> Conversation {
    let round = |round: usize| {
        let call = ToolCall { id: round.to_string(), name: "f".into(), arguments: "{}".into() };
        let result = Message { call_id: Some(round.to_string()), ..Message::new(Role::Tool, "done") };
        [Message { calls: vec![call], ..Message::new(Role::Assistant, "") }, result]
    };
    Conversation::new(
        [Message::new(Role::User, "Hi")].into_iter().chain((0..rounds).flat_map(round)).collect(),
    )
}

#[test]
fn a_template_that_runs_away_is_stopped_by_a_named_limit() {
    let endless = "{% for a in range(n or 0) %}{% for b in range(n) %}{% endfor %}{% endfor %}";
    let in_a_macro = format!("{{% macro spin() %}}{endless}{{% endmacro %}}{{{{ spin() }}}}");
    let cases = [
        (endless, "steps"),
        (&in_a_macro, "steps"),
        ("{% for a in range(n or 0) %}{{ 'x' * n }}{% endfor %}", "limit of 16777216 bytes"),
        ("{{ messages | tojson(indent=(n or 0) * (n or 0)) }}", "at most 16 bytes"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion limit"),
    ];
    for (template, limit) in cases {
        let message = refusal(template, json!({ "n": 100_000 }));
        assert!(message.contains(limit), "{template}: {message}");
    }
}

#[test]
fn a_template_cannot_build_a_value_that_is_cyclic_too_deep_or_too_large() {
    let looping = |first: &str, next: &str| {
        format!(
            "{{% set ns = namespace(x={first}) %}}{{% for _ in range(n or 0) %}}{{% set ns.x = {next} %}}{{% endfor %}}"
        )
    };
    let doubled = "{% set a = [n] %}".to_owned() + &"{% set a = [a, a] if n else a %}".repeat(60);
    let cases = [
        ("{% set n=namespace() %}{% set n.s=n %}{{ n }}".into(), "cannot hold a namespace"),
        (
            "{% set n=namespace() %}{% set a, n.s = 1, {'k': [n]} %}{{ n | tojson }}".into(),
            "cannot hold a namespace",
        ),
        (
            "{% set n=namespace() %}{% set n.s | default(n, true) %}{% endset %}{{ n }}".into(),
            "cannot hold a namespace",
        ),
        ("{% set n=namespace() %}{%- set n.s = [n] | chain -%}{{ n }}".into(), "cannot hold a namespace"),
        (looping("0", "loop"), "cannot hold a namespace, a loop"),
        (looping("0", "[ns.x]"), "limit of 200 levels"),
        (looping("0", "{'k': ns.x}"), "limit of 200 levels"),
        (looping("0", "{'k': ns.x, 'l': ns.x}"), "limit of 16777216 bytes"),
        (looping("'x' * 1000", "ns.x ~ ns.x"), "steps"),
        (looping("'x'", "ns.x.replace('x', 'x' * 10000)"), "steps"),
        ("{% set s = 'x' * (n or 0) * 1000 %}".into(), "steps"),
        (doubled.clone() + "{{ a | tojson }}", "steps"),
        (doubled + "{{ a | string }}", "steps"),
        (format!("{{{{ n{} }}}}", " ~ n".repeat(200_000)), "but the limit is 400000"),
    ];
    for (template, limit) in cases {
        let message = refusal(&template, json!({ "n": 100_000 }));
        assert!(message.contains(limit), "{template:.200}: {message}");
    }
}

#[test]
fn the_deepest_templates_that_are_accepted_fit_their_stack() {
    let wrap = "{% set a = [[[[[[[[[[a]]]]]]]]]] %}".repeat(360);
    let uses = "{% if n %}{{ a == a[0] }}{{ a ~ '' }}{{ raise_exception('it ran') }}{% endif %}";
    let templates = [
        format!(
            "{{% macro f(a, left) %}}{wrap}{{% if left %}}{{{{ f(a, left - 1) }}}}{{% else %}}{uses}{{% endif %}}{{% endmacro %}}{{{{ f(0, n or 0) }}}}"
        ),
        format!(
            "{{% if n %}}{{{{ raise_exception('it ran'{}) }}}}{{% endif %}}",
            " and 'it ran'".repeat(190_000)
        ),
    ];
    for template in templates {
        // The long variable buys the steps.
        let message = refusal(&template, json!({ "n": 75, "long": "x".repeat(4 << 20) }));
        assert!(message.contains("it ran"), "{template:.80}: {message}");
    }
}

#[test]
fn what_a_template_stores_in_a_namespace_reads_back_the_same() {
    let template = "{% set ns = namespace(all=[]) %}\
        {% for message in messages %}{% set ns.all = ns.all + [message] %}{% endfor %}\
        {% set ns.pair, ns.rest = (1, 'a'), ns.all[1:] %}{% set ns.text | upper %}b{% endset %}{% set ns.no = no %}\
        {{ ns.all | length }} {{ ns.all[0] | tojson }} {{ ns.all[0].get('role') }} {{ ns.all == messages }} \
        {{ ns.pair }} {{ ns.rest | length }} {{ ns.text }} {{ ns.no is defined }}";
    let turns = (0..1000).flat_map(|_| [Role::Assistant, Role::User].map(|role| Message::new(role, "Hi")));
    let conversation = Conversation::new([Message::new(Role::User, "Hi")].into_iter().chain(turns).collect());
    let expected = r#"2001 {"role": "user", "content": "Hi"} user True (1, 'a') 2000 B False"#;
    assert_eq!(chat(template).render(&conversation).unwrap(), expected);
}

#[test]
fn published_templates_take_long_histories_within_their_steps() {
    let chats = [chat(&published_template("qwen3_8")), gemma("gemma4"), gemma("gemma4_v10")];
    for chat in chats {
        assert_eq!(chat.render(&tool_loop(3000)).unwrap().matches("done").count(), 3000);
    }
}

#[test]
fn an_enormous_conversation_is_refused_before_it_is_rendered() {
    let chat = chat("{{ raise_exception('it was rendered') }}");
    let refusal = |conversation: Conversation| chat.prompt(&conversation).unwrap_err();
    assert!(refusal(tool_loop(1 << 15)).to_string().contains("65537 messages, but the limit is 65536"));

    let mut calls = tool_loop(1);
    calls.messages[1].calls = vec![calls.messages[1].calls[0].clone(); 65_537];
    assert!(refusal(calls).to_string().contains("65537 tool calls"));

    let referring = |count| Conversation {
        tools: vec![Tool::new("f", "x".repeat(1 << 20), json!({}))],
        ..Conversation::new(vec![Message::of_parts(Role::User, vec![Part::ToolReference("f".into()); count])])
    };
    assert!(refusal(referring(4097)).to_string().contains("4097 tool references"));
    assert!(matches!(refusal(referring(8)), PromptError::TooLong { limit: 0x80_0000, .. }));
}

#[test]
fn tokenizing_stops_when_it_is_cancelled_and_says_when_it_is_costlier_than_allowed() {
    for chat in [chat(&published_template("qwen3_8")), gemma("gemma4")] {
        let cancelled = Permit::default();
        cancelled.cancel();
        assert_eq!(chat.tokenizer.encode_within("Hello there", true, &cancelled), Err(Interrupted.into()));

        // A small request, whose references make a long prompt.
        let conversation = Conversation {
            tools: vec![Tool::new("f", "word ".repeat(1000), json!({}))],
            ..Conversation::new(vec![Message::of_parts(
                Role::User,
                vec![Part::ToolReference("f".into()); 100],
            )])
        };
        let permit = Permit::up_to(Cost::ShortText);
        assert_eq!(chat.prompt_within(&conversation, usize::MAX, &permit), Err(Interrupted.into()));
        assert_eq!(permit.needed(), Some(Cost::Text));
    }
}
