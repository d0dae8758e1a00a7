use riffle_chat::{Chat, Ending, Generation, Prompt, Summary, Update};
use riffle_engine::testing::scripted;
use riffle_engine::{Event, Failure};

use crate::fixtures::chat;

const PROMPT: [u32; 3] = [40, 41, 42];

/// The text of each piece, and the summary, when the model says `tokens` and then ends its turn.
fn reply(chat: &Chat, tokens: &[u32], adjust: impl FnOnce(&mut Generation)) -> (Vec<String>, Summary) {
    let (script, end) = (tokens.to_vec(), chat.tokenizer.control_token("<|im_end|>").unwrap());
    let next =
        move |history: &[u32]| script.get(history.len().saturating_sub(PROMPT.len())).copied().unwrap_or(end);
    let engine = scripted(chat.tokenizer.vocabulary(), 256, next);
    let mut generation = chat.generation(Prompt::new(PROMPT.into()));
    generation.sampling.temperature = 0.0;
    adjust(&mut generation);

    let mut updates: Vec<Update> = chat.generate(&engine, generation).unwrap().collect();
    let Some(Update::Finished(summary)) = updates.pop() else { panic!("the reply did not finish") };
    let texts = updates.into_iter().filter_map(|update| match update {
        Update::Piece(piece) => Some(piece.text),
        Update::Progress(_) => None,
        other => panic!("{other:?} before the end"),
    });
    (texts.collect(), summary)
}

fn byte_by_byte(chat: &Chat, bytes: &[u8]) -> Vec<u32> {
    bytes.iter().map(|&byte| (0..256).find(|&id| chat.tokenizer.bytes(id) == [byte]).unwrap()).collect()
}

#[test]
fn a_character_appears_with_its_last_byte() {
    let chat = chat("");
    let (texts, summary) = reply(&chat, &byte_by_byte(&chat, "𠮷🦦ё".as_bytes()), |_| ());
    assert_eq!(texts, ["", "", "", "𠮷", "", "", "", "🦦", "", "ё", ""]);
    assert_eq!((summary.tail.as_str(), summary.ending), ("", Ending::StopToken));
    assert_eq!((summary.timings.prompt_tokens, summary.timings.reply_tokens), (3, 11));
}

#[test]
fn a_character_cut_by_the_limit_is_replaced() {
    let chat = chat("");
    let (texts, summary) =
        reply(&chat, &byte_by_byte(&chat, "a🦦".as_bytes()), |reply| reply.max_tokens = 3);
    assert_eq!((texts.concat() + &summary.tail, summary.ending), ("a\u{FFFD}".into(), Ending::Length));
}

#[test]
fn a_stop_string_is_found_wherever_tokens_split() {
    let (chat, text) = (chat(""), "Hello world, Привет, мир! The end");
    let bounds: Vec<usize> = text.char_indices().map(|(offset, _)| offset).chain([text.len()]).collect();
    for tokens in [chat.tokenizer.encode(text).unwrap(), byte_by_byte(&chat, text.as_bytes())] {
        for stop in bounds.windows(5).map(|bounds| &text[bounds[0]..bounds[4]]) {
            let (texts, summary) = reply(&chat, &tokens, |reply| reply.stop_strings = vec![stop.into()]);
            assert_eq!(texts.concat() + &summary.tail, text[..text.find(stop).unwrap()]);
            assert_eq!(summary.ending, Ending::StopString(stop.into()));
        }
    }
}

#[test]
fn the_start_of_a_stop_string_is_released_at_the_end() {
    let chat = chat("");
    let tokens = chat.tokenizer.encode("Hello world").unwrap();
    let (texts, summary) = reply(&chat, &tokens, |reply| reply.stop_strings = vec!["world!".into()]);
    assert_eq!((texts.concat().as_str(), summary.tail.as_str()), ("Hello ", "world"));
}

#[test]
fn control_tokens_are_silent_but_can_stop() {
    let chat = chat("");
    let tokens = chat.tokenizer.encode("<think>a<|im_start|>b").unwrap();
    assert_eq!(reply(&chat, &tokens, |_| ()).0.concat(), "<think>ab");
    let (texts, _) = reply(&chat, &tokens, |reply| reply.stop_strings = vec!["<|im_start|>".into()]);
    assert_eq!(texts.concat(), "<think>a");
}

#[test]
fn ignore_eos_runs_to_the_limit() {
    let (_, summary) = reply(&chat(""), &[], |reply| (reply.ignore_eos, reply.max_tokens) = (true, 5));
    assert_eq!((summary.ending, summary.timings.reply_tokens), (Ending::Length, 5));
}

#[test]
fn a_failure_or_a_vanished_engine_ends_the_reply_once() {
    let chat = chat("");
    let engine = scripted(chat.tokenizer.vocabulary(), 8, |_| 0);
    for event in [Some(Event::Failed(Failure::NoCandidate)), None] {
        let mut reply = chat.start(&engine, chat.generation(Prompt::new(PROMPT.into())), drop).unwrap();
        assert!(matches!(reply.read(event)[..], [Update::Failed(_)]));
        assert!(reply.has_ended());
        assert_eq!(reply.read(None), []);
    }
}
