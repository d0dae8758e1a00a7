//! The one form that every client's dialect is translated to.

use serde_json::{Map, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation {
    /// If the last one is the assistant's, the model continues it instead of starting a new turn.
    pub messages: Vec<Message>,
    /// More variables for the template, such as `enable_thinking`.
    pub template_variables: Map<String, Value>,
    /// Conversations share cached work only if their salts are equal.
    pub cache_salt: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub role: Role,
    pub content: Vec<Part>,
    /// What the assistant thought before it answered.
    pub reasoning: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(String),
}

impl Conversation {
    pub fn new(messages: Vec<Message>) -> Self {
        Self { messages, ..Self::default() }
    }

    /// The assistant turn that the model is to continue.
    pub(crate) fn unfinished(&self) -> Option<&Message> {
        self.messages.last().filter(|last| last.role == Role::Assistant)
    }
}

impl Message {
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        Self { role, content: vec![Part::Text(text.into())], reasoning: None }
    }

    /// The parts with nothing between them, which is how templates that take parts join them.
    pub fn text(&self) -> String {
        self.content.iter().map(|Part::Text(text)| text.as_str()).collect()
    }
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
        }
    }
}
