use serde_json::json;

use super::*;

/// The same, whether the prompt or the model opens the block.
fn thought(text: &str) -> Read {
    let opened = read(&markup(CallSyntax::Xml, Start::Thinking), text);
    assert_eq!(read(&markup(CallSyntax::Xml, Start::Turn), &format!("\n<think>\n{text}")), opened);
    opened
}

fn after(reasoning: &str, read: Read) -> Read {
    Read { reasoning: reasoning.into(), ..read }
}

#[test]
fn reasoning_is_split_from_content() {
    assert_eq!(thought("a\n\n b\n</think>\n\n  c\n"), after("a\n\n b", prose("  c\n")));
    assert_eq!(thought("\n</think>\n\n<think>a</think>"), prose("<think>a</think>"));
    assert_eq!(thought("never </thin"), after("never </thin", Read::default()));
    for text in [" <thin", " a <think>b</think>"] {
        assert_eq!(read(&markup(CallSyntax::Xml, Start::Turn), text), prose(text));
    }
}

#[test]
fn a_call_that_ends_the_turn_is_not_lost_in_thinking() {
    let (call, one) = (xml_call(&[("n", "1")]), || json!({ "n": 1 }));
    assert_eq!(thought(&format!("ok\n{call}")), after("ok", calls_to_f([one()])));
    assert_eq!(thought(&format!("ok\n{call}\n{call}\n</think>\n")), after("ok", calls_to_f([one(), one()])));
    assert_eq!(thought(&format!("{call} Yes.\n{call}")), after(&format!("{call} Yes."), calls_to_f([one()])));
}

#[test]
fn a_mention_or_a_draft_is_reasoning() {
    let call = xml_call(&[("n", "1")]);
    for reasoning in ["maybe <tool_call> later", &call, &format!("{call}\nOr not."), &call[..40]] {
        assert_eq!(thought(&format!("{reasoning}\n</think>\nNo.")), after(reasoning.trim(), prose("No.")));
    }
    for reasoning in [&format!("{call} Hm."), &call.replace("=f>", "=g>"), &call[..40]] {
        assert_eq!(thought(reasoning), after(reasoning.trim(), Read::default()));
    }
    let real = xml_call(&[("n", "2")]);
    assert_eq!(
        thought(&format!("{call}\n</think>\n\n{real}")),
        after(&call, calls_to_f([json!({ "n": 2 })]))
    );
}
