//! The GGUF headers of Qwen2.5 and Qwen3: the `qwen2` pre-tokenizer, and templates with JSON calls.

use riffle_chat::{CallSyntax, Chat, Support, ToolChoice};
use riffle_formats::Value;

use crate::agent::{say, user, with_f};
use crate::fixtures::{header_with, published_template};

const CALL: &str = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"a\", \"n\": 1}}\n</tool_call>";

/// Converters have written the call tags as either type of added token.
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

fn chat(template: &str, tag_type: i32) -> Chat {
    let mut header = header_with("qwen", "tokenizer.ggml.pre", Value::String("qwen2".into()));
    header.insert("tokenizer.chat_template", Value::String(published_template(template)));
    let tokens = header.strings("tokenizer.ggml.tokens").unwrap().unwrap();
    let types = header.integers("tokenizer.ggml.token_type").unwrap().unwrap();
    let retyped = tokens.iter().zip(types).map(|(&token, old)| match token {
        "<tool_call>" | "</tool_call>" => Value::I32(tag_type),
        _ => Value::I32(old as i32),
    });
    header.insert("tokenizer.ggml.token_type", Value::Array(retyped.collect()));
    Chat::from_gguf(&header).unwrap()
}

#[test]
fn a_json_call_is_read_and_ends_the_turn() {
    for (template, thinking) in [
        ("qwen2_5", ""),
        ("qwen3", "<think>\nHm\n</think>\n\n"),
        ("qwen3_instruct_2507", ""),
        ("qwen3_thinking_2507", "Hm\n</think>\n\n"),
    ] {
        for tag_type in [CONTROL, USER_DEFINED] {
            let chat = chat(template, tag_type);
            let able = chat.abilities();
            assert_eq!((able.tools, able.call_syntax), (Support::Native, CallSyntax::Json), "{template}");
            assert_eq!(able.later_system, Support::Native, "{template}");
            assert_eq!(chat.tokenizer.bos(), None);
            let ends =
                ["<|endoftext|>", "<|im_end|>"].map(|text| chat.tokenizer.control_token(text).unwrap());
            assert_eq!(chat.stop_tokens, ends);

            let mut conversation = with_f(&[user("Hi")]);
            // A grammar takes a control token only when it is spelled out, which this script does not do.
            if tag_type == USER_DEFINED {
                conversation.tool_choice = ToolChoice::Required;
            }
            let (answer, summary) = say(&chat, &conversation, &format!("{thinking}{CALL}"), |_| ());
            let calls = Vec::from_iter(answer.calls.iter().map(|call| (&*call.name, &*call.arguments)));
            assert_eq!(calls, [("f", r#"{"s":"a","n":1}"#)], "{template}, type {tag_type}");
            assert_eq!(answer.reasoning, if thinking.is_empty() { "" } else { "Hm" }, "{template}");
            assert!(summary.ended_on_calls && answer.content.is_empty(), "{template}");
        }
    }
}
