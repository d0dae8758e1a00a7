//! What a dialect asks of the model, with the defaults filled in.

use riffle_chat::{Conversation, Effort, Generation, Prompt};
use riffle_engine::{Priority, Sampling};
use serde_json::Value;

use crate::app::App;
use crate::body::Fields;

/// The variables by which a template is told whether and how hard to think.
const THINKING: [&str; 2] = ["enable_thinking", "reasoning_effort"];

pub struct Job {
    pub generation: Generation,
    /// For an external engine, the Chat request that stands for the prompt and the sampling.
    pub request: Value,
}

impl From<Generation> for Job {
    fn from(generation: Generation) -> Self {
        Self { generation, request: Value::Null }
    }
}

impl Job {
    pub fn external(request: Value) -> Self {
        let generation = Generation {
            prompt: Prompt::new(Vec::new()),
            max_tokens: usize::MAX,
            sampling: Sampling::default(),
            stop_strings: Vec::new(),
            ignore_eos: false,
            logprobs: None,
            cache: true,
            priority: Priority::Normal,
            timeout: None,
        };
        Self { generation, request }
    }
}

/// The first to speak wins: the request, the live settings, the model's settings.
pub fn fill_numbers(app: &App, fields: &mut Fields) {
    app.shared.live().fill(fields);
    app.profile().defaults.numbers().for_each(|(name, value)| fields.fill(name, value));
}

/// The same order. Whoever speaks of thinking at all settles both its switch and its level, and
/// `fallback` is the dialect's effort if nobody does.
pub fn fill_thinking(app: &App, conversation: &mut Conversation, fallback: Option<Effort>) {
    let is_settled = |conversation: &Conversation| {
        let variables = &conversation.template_variables;
        conversation.effort.is_some()
            || THINKING.iter().any(|&name| variables.get(name).is_some_and(|value| !value.is_null()))
    };
    if !is_settled(conversation) {
        let live = app.shared.live();
        conversation.effort = if live.thinks == Some(false) { Some(Effort::None) } else { live.effort };
        if live.thinks == Some(true) {
            conversation.template_variables.insert(THINKING[0].into(), true.into());
        }
    }
    let was_settled = is_settled(conversation);
    for (name, value) in &app.profile().defaults.chat_template_kwargs {
        let is_taken = (was_settled && THINKING.contains(&name.as_str()))
            || (name == "preserve_thinking" && conversation.preserve_thinking.is_some());
        if !is_taken {
            conversation.template_variables.entry(name).or_insert_with(|| value.clone());
        }
    }
    if !is_settled(conversation) {
        conversation.effort = fallback;
    }
}
