//! Finds a prompt's cache breakpoints: where later prompts will diverge, so the engine saves state there.
//!
//! Templates differ in what they rewrite, so nothing is assumed: each likely successor is rendered
//! with made-up messages, and the breakpoint is where its tokens stop matching.

use crate::{Conversation, Message, Role, Tokenizer};

/// A code point that Unicode never assigns, so a real message differs from its first character on.
const MADE_UP: &str = "\u{10FFFF}";
/// A shorter system block is computed sooner than a state is copied.
const SHORTEST_SYSTEM_BLOCK: usize = 32;

/// Up to three lengths of `prompt`, ascending. `encode` gives `None` for what the template rejects.
pub fn find(
    conversation: &Conversation,
    prompt: &[u32],
    tokenizer: &Tokenizer,
    encode: impl Fn(Vec<Message>) -> Option<Vec<u32>>,
) -> Vec<usize> {
    let shared_with = |kept: &[Message], added: &[Role]| {
        let mut messages = kept.to_vec();
        messages.extend(added.iter().map(|&role| Message::new(role, MADE_UP)));
        Some(encode(messages)?.iter().zip(prompt).take_while(|(a, b)| a == b).count())
    };
    let messages = conversation.messages.as_slice();
    let system = &messages[..messages.iter().take_while(|message| message.role == Role::System).count()];
    let history = &messages[..messages.len() - usize::from(conversation.unfinished().is_some())];

    let another_chat = shared_with(system, &[Role::User]).filter(|&length| length >= SHORTEST_SYSTEM_BLOCK);
    let another_reply = shared_with(history, &[Role::Assistant]);
    // In a tool loop this comes before `another_reply`, if a new query strips the loop's reasoning.
    let next_query = shared_with(history, &[Role::Assistant, Role::User]);
    let turns = [another_reply, next_query]
        .map(|breakpoint| Some(before_reasoning(&prompt[..breakpoint?], tokenizer)));

    // A repeat of this prompt has to compute the last token, to get its logits.
    let last = prompt.len().saturating_sub(1);
    let mut breakpoints: Vec<_> =
        turns.into_iter().chain([another_chat]).flatten().map(|length| length.min(last)).collect();
    breakpoints.retain(|&length| length > 0);
    breakpoints.sort_unstable();
    breakpoints.dedup();
    breakpoints
}

/// The length of `shared` without the markers, such as `<think>`, that open its last turn. They and
/// the white space among them change with the reasoning that a client sends back.
fn before_reasoning(shared: &[u32], tokenizer: &Tokenizer) -> usize {
    let is_padding = |id: u32| tokenizer.is_marker(id) || tokenizer.bytes(id).trim_ascii().is_empty();
    let tail = shared.iter().enumerate().rev().take_while(|&(_, &id)| is_padding(id));
    tail.filter(|&(_, &id)| tokenizer.is_marker(id)).last().map_or(shared.len(), |(index, _)| index)
}
