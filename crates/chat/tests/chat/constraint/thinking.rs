use riffle_chat::{CallSyntax, Chat, ChatSettings, Conversation, Effort, Update};
use riffle_engine::testing::scripted;
use serde_json::json;

use super::{allows, chat, constraint, formatted, logits, mask, question};
use crate::fixtures;

fn thinking(conversation: Conversation) -> Conversation {
    Conversation { effort: Some(Effort::Medium), ..conversation }
}

/// The first `count` tokens of a model that would repeat `refrain` for ever, spelled out.
pub fn droning(chat: &Chat, conversation: &Conversation, refrain: &str, count: usize) -> String {
    let (refrain, prompt) = (chat.tokenizer.encode(refrain).unwrap(), chat.prompt(conversation).unwrap());
    let start = prompt.tokens.len();
    let engine =
        scripted(logits(chat), 512, move |sequence| refrain[(sequence.len() - start) % refrain.len()]);
    let mut generation = chat.generation(prompt);
    generation.max_tokens = count;
    let tokens = chat.generate(&engine, generation).unwrap().filter_map(|update| match update {
        Update::Piece(piece) => Some(piece.token),
        _ => None,
    });
    chat.tokenizer.decode(&tokens.collect::<Vec<_>>())
}

#[test]
fn thinking_has_no_mask_but_cannot_end_the_turn() {
    let (chat, asked) = (chat(CallSyntax::Xml), thinking(formatted(json!({ "type": "boolean" }))));
    let mut constraint = constraint(&chat, &asked);
    for token in chat.tokenizer.encode("Not JSON: <tool_call>\n</think>").unwrap() {
        assert!(mask(constraint.as_mut()).is_empty());
        constraint.advance(token).unwrap();
    }
    assert!(!mask(constraint.as_mut()).is_empty());
    assert!(allows(&chat, &asked, "Hm.\n</think>\n\ntrue"));
    assert!(!allows(&chat, &asked, "Hm.\n</think>\n\nYes") && !allows(&chat, &asked, "true"));
}

#[test]
fn a_closing_tag_that_is_spelled_out_starts_the_grammar_too() {
    let (chat, asked) = (chat(CallSyntax::Xml), thinking(formatted(json!({ "type": "boolean" }))));
    let mut constraint = constraint(&chat, &asked);
    for piece in ["<", "</", "think", ">"] {
        chat.tokenizer
            .encode(piece)
            .unwrap()
            .into_iter()
            .for_each(|token| constraint.advance(token).unwrap());
    }
    assert!(constraint.advance(chat.tokenizer.encode("Y").unwrap()[0]).is_err());
}

#[test]
fn a_model_may_open_the_block_itself() {
    let template = "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.reasoning_content %}<think>\n\
        {{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n";
    let (chat, asked) = (fixtures::chat(template), thinking(formatted(json!({ "type": "boolean" }))));
    assert!(allows(&chat, &asked, "true") && allows(&chat, &asked, "<think>\nHm.\n</think>\n\ntrue"));
    assert!(!allows(&chat, &asked, "Hm."));
    let budgeted = Conversation { thinking_budget: Some(1), ..thinking(question()) };
    assert_eq!(droning(&chat, &budgeted, "<think>1", 4), "<think>1\n</think>");
    assert_eq!(droning(&chat, &budgeted, "1", 4), "1111");
}

#[test]
fn a_spent_budget_forces_the_end_text_between_characters() {
    let mut chat = chat(CallSyntax::Xml);
    let within = |budget| Conversation { thinking_budget: Some(budget), ..thinking(question()) };
    assert_eq!(droning(&chat, &within(3), "1", 7), "111\n</think>11");
    assert_eq!(droning(&chat, &within(0), "1", 3), "\n</think>1");
    assert!(droning(&chat, &within(1), "𠮷", 8).starts_with("𠮷\n</think>"));
    assert_eq!(chat.prompt(&Conversation { thinking_budget: Some(3), ..question() }).unwrap().rules, None);

    let thinking_end_text = Some(" Time is up.</think>".into());
    chat.configure(ChatSettings { thinking_budget: Some(2), thinking_end_text, ..ChatSettings::default() })
        .unwrap();
    assert!(droning(&chat, &thinking(question()), "1", 20).starts_with("11 Time is up.</think>1"));
    assert!(droning(&chat, &within(4), "1", 20).starts_with("1111 Time"));
}
