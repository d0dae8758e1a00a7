//! Later prompts extend the cache breakpoints of earlier ones.

use riffle_chat::{Chat, Conversation, Message, Prompt, Role};
use serde_json::{Value, json};

use crate::fixtures::{chat, published_template};

const TEMPLATES: [&str; 4] = ["qwen3_5_think", "qwen3_6", "qwen3_8", "smollm2"];
const OPENING: &str = "<|im_start|>assistant\n";

fn system() -> Message {
    Message::new(Role::System, "Answer with care, and briefly. ".repeat(8))
}

fn user(text: &str) -> Message {
    Message::new(Role::User, text)
}

fn answer(reasoning: Option<&str>) -> Message {
    Message { reasoning: reasoning.map(Into::into), ..Message::new(Role::Assistant, "It is done.") }
}

fn tool_result() -> Message {
    Message::new(Role::Tool, "42")
}

fn prompt(chat: &Chat, messages: &[Message], variables: &Value) -> Prompt {
    let template_variables = variables.as_object().unwrap().clone();
    chat.prompt(&Conversation { template_variables, ..Conversation::new(messages.into()) }).unwrap()
}

/// Every published template under each setting that changes how reasoning is rendered.
fn for_each_setting(check: impl Fn(&Chat, &Value)) {
    for name in TEMPLATES {
        let chat = chat(&published_template(name));
        for variables in [
            json!({}),
            json!({ "enable_thinking": false }),
            json!({ "preserve_thinking": true }),
            json!({ "preserve_thinking": false }),
        ] {
            println!("{name} {variables}");
            check(&chat, &variables);
        }
    }
}

/// The longest mark of `earlier` that `later` extends.
fn resume_point(earlier: &Prompt, later: &Prompt) -> usize {
    let extends = |&breakpoint: &usize| {
        later.tokens.len() > breakpoint && later.tokens[..breakpoint] == earlier.tokens[..breakpoint]
    };
    earlier.cache_breakpoints.iter().copied().rfind(extends).expect("no breakpoint is extended")
}

/// Where each assistant turn's own text starts, short of the prompt's last token.
fn turn_starts(chat: &Chat, prompt: &Prompt) -> Vec<usize> {
    let (opening, length) = (chat.tokenizer.encode(OPENING).unwrap(), prompt.tokens.len());
    let starts = (0..=length).filter(|&end| prompt.tokens[..end].ends_with(&opening));
    starts.map(|start| start.min(length - 1)).collect()
}

#[test]
fn the_next_turn_and_a_repeat_resume_at_the_last_assistant_turn() {
    for_each_setting(|chat, variables| {
        for reasoning in [None, Some("Let me see.")] {
            let mut messages = vec![system(), user("Begin.")];
            for _ in 0..3 {
                let earlier = prompt(chat, &messages, variables);
                let start = *turn_starts(chat, &earlier).last().unwrap();
                assert_eq!(earlier.cache_breakpoints[1..], [start]);
                assert_eq!(resume_point(&earlier, &earlier), start);
                messages.extend([answer(reasoning), user("Go on.")]);
                assert_eq!(resume_point(&earlier, &prompt(chat, &messages, variables)), start);
            }
        }
    });
}

#[test]
fn another_conversation_resumes_after_the_system_and_tool_block() {
    for_each_setting(|chat, variables| {
        let mut with_tools = variables.clone();
        with_tools["tools"] = json!([{ "type": "function", "function": { "name": "look" } }]);
        for (variables, start) in [(variables, vec![system()]), (&with_tools, vec![])] {
            let [earlier, later] = [&[user("One"), answer(None), user("More")][..], &[user("Two")]]
                .map(|rest| prompt(chat, &[&start, rest].concat(), variables));
            let text = chat.tokenizer.decode(&earlier.tokens);
            let shared = chat.tokenizer.decode(&earlier.tokens[..resume_point(&earlier, &later)]);
            assert_eq!(shared, text[..text.find("One").unwrap()]);
        }
    });
}

#[test]
fn a_tool_loop_has_a_breakpoint_at_its_first_turn_only_if_the_next_query_rewrites_it() {
    for_each_setting(|chat, variables| {
        let step = [answer(Some("Let me see.")), tool_result()];
        let so_far = [&[system(), user("Hi"), answer(None), user("Begin.")][..], &step, &step].concat();
        let earlier = prompt(chat, &so_far, variables);
        let [_, first, _, last] = turn_starts(chat, &earlier)[..] else { panic!("not four turns") };

        let next_step = prompt(chat, &[&so_far[..], &step].concat(), variables);
        assert_eq!(resume_point(&earlier, &next_step), last);

        let next_query = prompt(chat, &[&so_far[..], &[answer(None), user("Thanks.")]].concat(), variables);
        let is_rewritten = !next_query.tokens.starts_with(&earlier.tokens[..last]);
        assert_eq!(earlier.cache_breakpoints[1..], if is_rewritten { vec![first, last] } else { vec![last] });
        assert_eq!(resume_point(&earlier, &next_query), earlier.cache_breakpoints[1]);
    });
}

#[test]
fn qwen_3_6_rewrites_a_tool_loop_if_it_drops_reasoning() {
    let messages = [system(), user("Begin."), answer(Some("Let me see.")), tool_result()];
    let dropping = json!({ "preserve_thinking": false });
    assert_eq!(
        prompt(&chat(&published_template("qwen3_6")), &messages, &dropping).cache_breakpoints.len(),
        3
    );
}

#[test]
fn a_continued_turn_is_marked_at_its_start() {
    for_each_setting(|chat, variables| {
        let continued = prompt(chat, &[system(), user("Begin."), answer(Some("Let me see."))], variables);
        assert_eq!(continued.cache_breakpoints[1..], turn_starts(chat, &continued));
    });
}

#[test]
fn a_short_system_block_is_not_worth_a_mark() {
    let chat = chat(&published_template("qwen3_6"));
    let short = prompt(&chat, &[user("Hi")], &json!({}));
    assert_eq!(short.cache_breakpoints, turn_starts(&chat, &short));
}

#[test]
fn an_unusual_template_gets_the_breakpoints_that_it_allows() {
    let messages = [user("One"), answer(None), user("Two")];
    let plain =
        chat("{% for m in messages %}{{ m.role }}:\n{{ m.content }}\n{% endfor %}{{ 'assistant:\n' }}");
    let whole = prompt(&plain, &messages, &json!({}));
    assert_eq!(whole.cache_breakpoints, [whole.tokens.len() - 1]);

    let fussy = chat("{% if messages | length != 3 %}{{ raise_exception('no') }}{% endif %}Hello world");
    assert_eq!(prompt(&fussy, &messages, &json!({})).cache_breakpoints, [0; 0]);
}
