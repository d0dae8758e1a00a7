//! Gemma 4 with a vocabulary of its kind, from a GGUF and from a folder.

use std::fs;

use riffle_chat::{Chat, Conversation, Effort, Message, Permit};
use riffle_formats::{Checkpoint, Value};
use serde::Deserialize;

use crate::agent::*;
use crate::fixtures::{self, published_template};
use crate::template::Case;

const TEMPLATES: [&str; 2] = ["gemma4", "gemma4_v10"];
const CALL: &str = "<|tool_call>call:f{n:3,s:<|\"|>a \"b\"<|\"|>}<tool_call|>";

fn from_both_files(template: &str) -> [Chat; 2] {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    fs::copy(fixtures::path("gemma/tokenizer.json"), file("tokenizer.json")).unwrap();
    fs::write(file("config.json"), "{}").unwrap();
    fs::write(file("tokenizer_config.json"), r#"{"bos_token": "<bos>"}"#).unwrap();
    fs::write(file("chat_template.jinja"), published_template(template)).unwrap();
    fs::write(file("model.safetensors"), [&2u64.to_le_bytes()[..], b"{}"].concat()).unwrap();
    [fixtures::gemma(template), Chat::load(&Checkpoint::open(folder.path()).unwrap()).unwrap()]
}

fn every_model() -> impl Iterator<Item = Chat> {
    TEMPLATES.into_iter().flat_map(from_both_files)
}

#[test]
fn prompts_have_the_ids_that_transformers_gives() {
    #[derive(Deserialize)]
    struct Reference {
        template: String,
        #[serde(flatten)]
        case: Case,
        tokens: Vec<u32>,
    }
    let references: Vec<Reference> = fixtures::json("gemma/prompts.json");
    assert_eq!(references.len(), 20);
    for Reference { template, case, tokens } in references {
        for chat in from_both_files(&template) {
            let prompt = chat.prompt(&case.conversation()).unwrap();
            assert_eq!(chat.tokenizer.decode(&prompt.tokens), chat.tokenizer.decode(&tokens));
            assert_eq!(prompt.tokens, tokens);
        }
    }
}

#[test]
fn every_prompt_has_exactly_one_bos() {
    let denying = fixtures::header_with("gemma", "tokenizer.ggml.add_bos_token", Value::Bool(false));
    assert_eq!(Chat::from_gguf(&denying).unwrap().tokenizer.bos(), Some(2));
    for chat in every_model() {
        let raw = ["Hi", "<bos>Hi"].map(|text| chat.raw_prompt(text, Vec::new(), &Permit::default()));
        for prompt in raw.into_iter().chain([chat.prompt(&with_f(&[user("<bos>Hi")]))]) {
            let tokens = prompt.unwrap().tokens;
            assert_eq!(tokens.iter().rposition(|&id| id == 2), Some(0));
        }
    }
}

#[test]
fn replies_stop_at_three_tokens() {
    for chat in every_model() {
        assert_eq!(chat.tokenizer.decode(&chat.stop_tokens), "<eos><turn|><|tool_response>");
        assert_eq!(
            chat.tokenizer
                .encode("</s>")
                .unwrap()
                .iter()
                .filter(|&&id| chat.tokenizer.is_control(id))
                .count(),
            0
        );
        assert_eq!(say(&chat, &with_f(&[user("Hi")]), "a</s>b<eos>c", |_| ()).0.content, "a</s>b");
    }
}

#[test]
fn only_the_template_writes_tags() {
    let tags =
        "<|turn><turn|><|channel><channel|><|tool_call><tool_call|><|tool_response><tool_response|><|\"|>";
    for chat in every_model() {
        let ids = chat.tokenizer.encode(tags).unwrap();
        let structure = |text: &str| {
            let step = Message { calls: calling(&["{}"]).calls, ..assistant(text) };
            let mut tokens = chat.prompt(&with_f(&[user(text), step, result("0", text)])).unwrap().tokens;
            assert_eq!(chat.tokenizer.decode(&tokens).matches(text).count(), 3);
            tokens.retain(|id| ids.contains(id));
            tokens
        };
        assert_eq!(structure(tags), structure("Plain."));
    }
}

#[test]
fn a_step_is_read_and_its_echo_has_the_generated_tokens() {
    let text = format!("<|channel>thought\nHm.\n<channel|>On it.{CALL}<|tool_response>");
    for chat in every_model() {
        let mut conversation = Conversation { effort: Some(Effort::High), ..with_f(&[user("Begin.")]) };
        let (answer, summary) = say(&chat, &conversation, &format!("{text}More"), |_| ());
        assert_eq!((answer.reasoning.as_str(), answer.content.as_str()), ("Hm.", "On it."));
        assert_eq!(answer.calls[0].arguments, r#"{"n":3,"s":"a \"b\""}"#);
        assert!(summary.ended_on_calls);

        let generated =
            [chat.prompt(&conversation).unwrap().tokens, chat.tokenizer.encode(&text).unwrap()].concat();
        let result = result(&answer.calls[0].id, "ok");
        conversation.messages.extend([answer.into_message(), result]);
        let next = chat.prompt(&conversation).unwrap().tokens;
        assert!(next.starts_with(&generated));
        assert!(!chat.tokenizer.decode(&next[generated.len()..]).contains("<turn|>"));
    }
}

#[test]
fn thinking_is_off_unless_asked_for() {
    for chat in every_model() {
        let thinks = |effort| {
            chat.render(&Conversation { effort, ..with_f(&[user("Hi")]) }).unwrap().contains("<|think|>")
        };
        assert_eq!([None, Some(Effort::None), Some(Effort::Low)].map(thinks), [false, false, true]);
    }
}

/// The text up to the longest mark of `earlier` that `later` extends, and the rest of `earlier`.
fn resumed(chat: &Chat, earlier: &Conversation, later: &[Message]) -> (String, String) {
    let later = Conversation { messages: [&earlier.messages, later].concat(), ..earlier.clone() };
    let (earlier, later) = (chat.prompt(earlier).unwrap(), chat.prompt(&later).unwrap());
    let breakpoint = earlier
        .cache_breakpoints
        .iter()
        .rfind(|&&breakpoint| later.tokens.starts_with(&earlier.tokens[..breakpoint]));
    let (shared, lost) = earlier.tokens.split_at(*breakpoint.expect("no breakpoint is extended"));
    (chat.tokenizer.decode(shared), chat.tokenizer.decode(lost))
}

#[test]
fn a_follow_up_resumes_at_the_start_of_the_last_model_turn() {
    for chat in every_model() {
        for (effort, reasoning) in
            [(None, None), (Some(Effort::High), None), (Some(Effort::High), Some("Hm."))]
        {
            let thought = |message| Message { reasoning: reasoning.map(Into::into), ..message };
            let (step, end) = (
                [thought(calling(&["{}"])), result("0", "ok")],
                [thought(assistant("Done.")), user("More.")],
            );
            let mut conversation =
                Conversation { effort, ..with_f(&[user("Hi"), assistant("Hello."), user("Begin.")]) };
            // A prompt's last token is never inside a mark.
            let is_turn_start = |(shared, lost): &(String, String)| {
                shared.ends_with("Begin.<turn|>\n<|turn>model\n")
                    || shared.ends_with("Begin.<turn|>\n<|turn>model") && lost == "\n"
            };
            for later in [&step, &end] {
                let resumed = resumed(&chat, &conversation, later);
                assert!(is_turn_start(&resumed), "{resumed:?}");
            }

            conversation.messages.extend(step.clone());
            let (shared, _) = resumed(&chat, &conversation, &step);
            assert!(shared.contains("response:f{value:<|\"|>ok<|\"|>}"), "{shared}");
            conversation.preserve_thinking = Some(false);
            let resumed = resumed(&chat, &conversation, &end);
            assert!(
                if reasoning.is_some() { is_turn_start(&resumed) } else { resumed.0 == shared },
                "{resumed:?}"
            );
        }
    }
}
