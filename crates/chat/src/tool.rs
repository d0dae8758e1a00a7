//! Tools, and calls to them.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: String,
    /// Empty if there is none.
    pub description: String,
    /// The JSON Schema of the arguments; null if there is none.
    pub parameters: Value,
    /// Whether arguments are held to the schema.
    pub strict: bool,
    /// Shown to the model only where a message refers to it, so that adding it keeps the prefix.
    pub deferred: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// JSON text, possibly invalid: a client may echo a call that was cut short.
    pub arguments: String,
}

impl Tool {
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            parameters,
            strict: false,
            deferred: false,
        }
    }
}
