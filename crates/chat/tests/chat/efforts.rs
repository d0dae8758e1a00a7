//! `template.rs` checks the prompts of the efforts that a template knows; here the rest map to those.

use riffle_chat::{Chat, ChatSettings, Conversation, Effort, Start};
use serde_json::{Value, json};

use crate::agent::{model, user};

fn asking(effort: Option<Effort>, variables: Value) -> Conversation {
    let template_variables = variables.as_object().unwrap().clone();
    Conversation { effort, template_variables, ..Conversation::new(vec![user("Hi")]) }
}

/// The effort that a prompt of Qwen3.8's asks for.
fn stated(chat: &Chat, conversation: &Conversation) -> String {
    let text = chat.render(conversation).unwrap();
    let unstated = if text.ends_with("</think>\n\n") { "none" } else { "medium" };
    text.split_once("is set to ").map_or(unstated, |(_, rest)| rest.split_once('.').unwrap().0).into()
}

#[test]
fn every_effort_maps_to_one_that_the_template_knows() {
    let (chat, wanted) = (model("qwen3_8"), ["none", "low", "low", "medium", "xhigh", "xhigh", "xhigh"]);
    assert_eq!(Effort::ALL.map(|effort| stated(&chat, &asking(Some(effort), json!({})))), wanted);
    let as_variable = |effort: Effort| asking(None, json!({ "reasoning_effort": effort.name() }));
    assert_eq!(Effort::ALL.map(|effort| stated(&chat, &as_variable(effort))), wanted);
}

#[test]
fn the_forced_effort_beats_variables_then_the_request_then_the_default() {
    let (off, low, medium) = (Some(Effort::None), Some(Effort::Low), Some(Effort::Medium));
    for (forced_effort, variables, request, default_effort, wanted) in [
        (low, json!({ "reasoning_effort": "max", "enable_thinking": false }), off, off, "low"),
        (None, json!({ "reasoning_effort": "low" }), medium, off, "low"),
        (None, json!({ "enable_thinking": false }), low, low, "none"),
        (None, json!({ "enable_thinking": true }), off, low, "low"),
        (None, json!({ "enable_thinking": null, "reasoning_effort": null }), low, off, "low"),
        (None, json!({}), medium, off, "medium"),
        (None, json!({}), None, off, "none"),
        (None, json!({}), None, None, "xhigh"),
    ] {
        let mut chat = model("qwen3_8");
        chat.configure(ChatSettings { forced_effort, default_effort, ..ChatSettings::default() }).unwrap();
        assert_eq!(stated(&chat, &asking(request, variables.clone())), wanted, "{variables}");
    }
}

#[test]
fn abilities_and_the_start_of_a_reply_follow_the_template() {
    use Effort::{High, Low, Medium, XHigh};
    use Start::{Answer, Thinking, Turn};
    let off = Effort::None;
    for (name, efforts, default, starts) in [
        ("qwen3_8", vec![off, Low, Medium, XHigh], Some(XHigh), [Answer, Thinking]),
        ("qwen3_6", vec![off, High], Some(High), [Answer, Thinking]),
        ("qwen3_5_nothink", vec![off, High], Some(off), [Answer, Thinking]),
        ("qwen3", vec![off, High], Some(High), [Answer, Turn]),
        ("qwen3_thinking_2507", vec![High], Some(High), [Thinking, Thinking]),
        ("qwen3_instruct_2507", vec![], None, [Turn, Turn]),
        ("qwen2_5", vec![], None, [Turn, Turn]),
        ("gemma4_v10", vec![off, High], Some(off), [Answer, Turn]),
        ("smollm2", vec![], None, [Turn, Turn]),
    ] {
        let chat = model(name);
        let able = chat.abilities();
        assert_eq!(
            (able.thinks, able.efforts, able.default_effort),
            (default.is_some(), efforts, default),
            "{name}"
        );
        let start = |effort| chat.prompt(&asking(Some(effort), json!({}))).unwrap().markup.unwrap().start;
        assert_eq!([off, Effort::Minimal].map(start), starts, "{name}");
    }
}

#[test]
fn the_end_text_must_be_short_and_end_the_thinking() {
    let long = "Time is up. ".repeat(64) + "</think>";
    for (text, is_sound) in
        [("Time.\n</think>", true), ("Time.", false), ("</think></think>", false), (&long, false)]
    {
        let settings = ChatSettings { thinking_end_text: Some(text.into()), ..ChatSettings::default() };
        assert_eq!(model("qwen3_8").configure(settings).is_ok(), is_sound, "{text}");
    }
}
