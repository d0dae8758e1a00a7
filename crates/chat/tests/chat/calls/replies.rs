//! From a conversation, through the engine, to deltas and a summary.

use riffle_chat::{Chat, Conversation, Effort, Ending};
use riffle_formats::Value as Entry;

use super::*;
use crate::agent::{assistant, model, say, user, with_f};
use crate::fixtures::{header_with, published_template};

fn after_thinking(text: &str) -> String {
    format!("Hm.\n</think>\n\n{text}")
}

#[test]
fn a_reply_ends_on_its_calls() {
    let (chat, call) = (model("qwen3_8"), xml_call(&[("s", "a")]));
    let (answer, summary) = say(&chat, &with_f(&[user("Hi")]), &after_thinking(&call.repeat(2)), |_| ());
    assert_eq!((answer.reasoning.as_str(), answer.content.as_str(), answer.calls.len()), ("Hm.", "", 2));
    assert_ne!(answer.calls[0].id, answer.calls[1].id);
    assert_eq!((summary.ending, summary.ended_on_calls), (Ending::StopToken, true));
    assert_eq!(summary.reasoning_tokens, chat.tokenizer.encode("Hm.\n</think>").unwrap().len());
}

#[test]
fn a_call_cut_by_the_limit_or_a_marker_is_not_finished() {
    let file = "line\n".repeat(200);
    for (value, limit) in [(file.as_str(), 60), ("line<|im_end|>b", usize::MAX)] {
        let text = after_thinking(&xml_call(&[("s", value)]));
        let (answer, summary) =
            say(&model("qwen3_8"), &with_f(&[user("Hi")]), &text, |reply| reply.max_tokens = limit);
        assert_eq!((summary.ending, summary.ended_on_calls, answer.calls.len()), (Ending::Length, false, 0));
        assert!(answer.cut_call.unwrap().arguments.starts_with(r#"{"s":"line"#));
    }
}

#[test]
fn a_control_token_in_an_argument_is_spelled_out() {
    let text = after_thinking(&xml_call(&[("s", "a<|im_start|>b")]));
    let (answer, _) = say(&model("qwen3_8"), &with_f(&[user("Hi")]), &text, |_| ());
    assert_eq!(answer.calls[0].arguments, r#"{"s":"a<|im_start|>b"}"#);
}

#[test]
fn stop_strings_apply_to_content_alone() {
    let text = format!("END\n</think>\n\nEN{}\nOne END two", xml_call(&[("s", "END")]));
    let stops = vec!["END".into(), "<tool_call>".into(), "\n\n".into()];
    let (answer, summary) =
        say(&model("qwen3_8"), &with_f(&[user("Hi")]), &text, |reply| reply.stop_strings = stops);
    assert_eq!((answer.reasoning.as_str(), answer.content.as_str()), ("END", "EN\nOne "));
    assert_eq!(answer.calls[0].arguments, r#"{"s":"END"}"#);
    assert_eq!(summary.ending, Ending::StopString("END".into()));
}

#[test]
fn a_continued_turn_goes_on_as_content() {
    let (answer, summary) =
        say(&model("qwen3_8"), &with_f(&[user("Hi"), assistant("It is")]), "\n 4", |_| ());
    assert_eq!((answer.content.as_str(), summary.reasoning_tokens), ("\n 4", 0));
}

#[test]
fn tags_that_are_control_tokens_are_read() {
    let mut header =
        header_with("qwen", "tokenizer.chat_template", Entry::String(published_template("qwen3_8")));
    let types = header.integers("tokenizer.ggml.token_type").unwrap().unwrap();
    let all_control = types.into_iter().map(|kind| Entry::I32(if kind == 4 { 3 } else { kind as i32 }));
    header.insert("tokenizer.ggml.token_type", Entry::Array(all_control.collect()));
    let chat = Chat::from_gguf(&header).unwrap();
    assert!(chat.tokenizer.control_token("</think>").is_some());

    let conversation = Conversation { effort: Some(Effort::High), ..with_f(&[user("Hi")]) };
    let text =
        "Hm.</think><tool_call>\n<function=f>\n<parameter=s>\na\n</parameter>\n</function>\n</tool_call>";
    let (answer, summary) = say(&chat, &conversation, text, |_| ());
    assert_eq!(
        (answer.reasoning.as_str(), answer.content.as_str(), summary.ended_on_calls),
        ("Hm.", "", true)
    );
    assert_eq!(answer.calls[0].arguments, r#"{"s":"a"}"#);
}
