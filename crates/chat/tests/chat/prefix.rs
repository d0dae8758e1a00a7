//! An agent's next prompt starts with what has been computed already.

use riffle_chat::{Chat, Conversation, Effort, Message, Part, Role, Tool, ToolChoice};
use serde_json::json;

use crate::agent::*;

fn tokens(chat: &Chat, conversation: &Conversation) -> Vec<u32> {
    chat.prompt(conversation).unwrap().tokens
}

/// `later` resumes at the last turn of `earlier`, or further on.
fn assert_resumes(chat: &Chat, earlier: &Conversation, later: &Conversation) {
    let earlier = chat.prompt(earlier).unwrap();
    let breakpoint = *earlier.cache_breakpoints.last().unwrap();
    assert!(earlier.tokens.len() - breakpoint <= 4, "{breakpoint} of {}", earlier.tokens.len());
    assert!(tokens(chat, later).starts_with(&earlier.tokens[..breakpoint]));
}

#[test]
fn a_changed_tail_changes_only_the_last_tokens() {
    let chat = model("qwen3_8");
    let [one, two] =
        [1, 2].map(|n| tokens(&chat, &with_f(&[user(&format!("{} Q: {n}", "word ".repeat(4000)))])));
    assert_eq!(one.len(), two.len());
    assert_eq!(one.iter().zip(&two).filter(|(a, b)| a != b).count(), 1);
}

#[test]
fn the_billing_block_is_dropped() {
    let billing = "x-anthropic-billing-header: cc_version=2.1; cch=1f";
    let parts = Message::of_parts(
        Role::System,
        [billing, "\n\n", "Be brief."].map(|text| Part::Text(text.into())).into(),
    );
    let joined = system(&format!("{billing}\n\nBe brief."));
    for chat in EVERY.map(model) {
        let with = |start: &[Message]| tokens(&chat, &Conversation::new([start, &[user("Hi")]].concat()));
        for start in [vec![parts.clone()], vec![joined.clone()], vec![system(billing), system("Be brief.")]] {
            assert_eq!(with(&start), with(&[system("Be brief.")]));
        }
        assert_eq!(with(&[system(billing)]), with(&[]));
        assert!(render(&chat, &[user(billing)]).contains(billing));
    }
}

#[test]
fn reuse_grows_with_a_system_message_each_turn() {
    for chat in QWEN.map(model) {
        let mut conversation = with_f(&[user("Begin."), system("tick 0")]);
        for tick in 1..4 {
            let earlier = conversation.clone();
            let step = Message { reasoning: Some("Hm.".into()), ..calling(&["{}"]) };
            conversation.messages.extend([step, result("0", "ok"), system(&format!("tick {tick}"))]);
            assert_resumes(&chat, &earlier, &conversation);
        }
    }
}

#[test]
fn echoed_reasoning_outlives_a_user_turn_where_the_template_allows() {
    for (name, is_kept) in QWEN.into_iter().zip([false, true, true]) {
        for reasoning in [Some("Hm.".to_owned()), None] {
            let chat = model(name);
            let step = Message { reasoning: reasoning.clone(), ..calling(&["{}"]) };
            let earlier = with_f(&[user("Begin."), step, result("0", "ok")]);
            let mut later = earlier.clone();
            later
                .messages
                .extend([Message { reasoning: reasoning.clone(), ..assistant("Done.") }, user("More.")]);
            assert_eq!(chat.render(&later).unwrap().contains("Hm."), is_kept && reasoning.is_some());

            let (prompt, next) = (chat.prompt(&earlier).unwrap(), tokens(&chat, &later));
            let resumed = prompt
                .cache_breakpoints
                .iter()
                .rfind(|&&breakpoint| next.starts_with(&prompt.tokens[..breakpoint]));
            let shared = chat.tokenizer.decode(&prompt.tokens[..*resumed.unwrap()]);
            assert!(shared.ends_with("<|im_start|>assistant\n"), "{name}: {shared}");
            assert!(shared.contains("</tool_response>") || !is_kept || reasoning.is_none(), "{name}");
        }
    }
}

#[test]
fn an_echoed_reply_matches_its_generated_tokens() {
    let xml = "Hm.\n</think>\n\nOn it.\n\n<tool_call>\n<function=f>\n<parameter=s>\n\ta \"b\"\n\n</parameter>\n\
               <parameter=n>\n3\n</parameter>\n</function>\n</tool_call>";
    let json = "On it.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"\\ta \\\"b\\\"\\n\", \"n\": 3}}\n</tool_call>";
    let gemma =
        "<|channel>thought\nHm.\n<channel|><|tool_call>call:f{n:3,s:<|\"|>\ta \"b\"\n<|\"|>}<tool_call|>";
    let thought_json = format!("<think>\nHm.\n</think>\n\n{json}");
    for (name, text) in EVERY.into_iter().zip([&thought_json, xml, xml, xml, gemma, gemma, json]) {
        let chat = model(name);
        let conversation = Conversation { effort: Some(Effort::High), ..with_f(&[user("Begin.")]) };
        let generated = chat.render(&conversation).unwrap() + text;
        let mut echo = say(&chat, &conversation, text, |_| ()).0.into_message();
        for arguments in [echo.calls[0].arguments.clone(), r#"{ "n": 3, "s": "\ta \"b\"\n" }"#.into()] {
            echo.calls[0].arguments = arguments;
            let mut next = conversation.clone();
            next.messages.extend([echo.clone(), result(&echo.calls[0].id, "ok")]);
            assert_eq!(chat.render(&next).unwrap()[..generated.len()], generated, "{name}");
        }
    }
}

#[test]
fn a_call_out_of_schema_order_costs_only_its_turn() {
    let (chat, earlier) = (model("qwen3_8"), with_f(&[user("Begin.")]));
    assert_resumes(
        &chat,
        &earlier,
        &with_f(&[user("Begin."), calling(&[r#"{"n":1,"s":""}"#]), result("0", "")]),
    );
}

#[test]
fn nested_keys_follow_the_schema_too() {
    let mut conversation = with_f(&[user("Hi"), calling(&[r#"{"z":0,"y":0,"list":[{"a":1,"b":2}]}"#])]);
    conversation.tools[0].parameters = json!({
        "properties": { "list": { "items": { "anyOf": [{ "$ref": "#/$defs/pair" }] } } },
        "$defs": { "pair": { "properties": { "b": {}, "a": {} } } },
    });
    let text = model("qwen3").render(&conversation).unwrap();
    assert!(text.contains(r#"{"list": [{"b": 2, "a": 1}], "z": 0, "y": 0}"#), "{text}");
}

#[test]
fn a_deferred_tool_is_shown_at_its_reference() {
    for chat in ["qwen3_6", "qwen3_8", "smollm2"].map(model) {
        let found = Message::of_parts(Role::Tool, vec![Part::ToolReference("late".into())]);
        let mut later = with_f(&[user("Begin."), calling(&["{}"]), found]);
        assert!(chat.render(&later).unwrap().contains("late is not available"));
        later.tools.insert(0, Tool { deferred: true, ..Tool::new("late", "Comes late.", f().parameters) });

        assert_resumes(&chat, &with_f(&[user("Begin.")]), &later);
        assert_eq!(chat.render(&later).unwrap().matches("Comes late.").count(), 1);
        assert!(chat.prompt(&later).unwrap().markup.unwrap().tool("late").is_some());
    }
}

#[test]
fn the_tool_choice_leaves_the_prompt_alone() {
    let (chat, free) = (model("qwen3_8"), with_f(&[user("Hi")]));
    for tool_choice in [ToolChoice::None, ToolChoice::Required, ToolChoice::Named("f".into())] {
        assert_eq!(chat.render(&Conversation { tool_choice, ..free.clone() }), chat.render(&free));
    }
}
