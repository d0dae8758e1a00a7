//! What a template cannot render by itself, so that its input has to be rewritten.

use serde_json::json;

use super::jinja::Jinja;
use super::{inline_results, tools};
use crate::{CallSyntax, Support};

pub struct Quirks {
    pub later_system: Support,
    /// `None` if tools need the built-in block.
    pub call_syntax: Option<CallSyntax>,
    /// Whether the template rejects a conversation with no user message.
    pub needs_query: bool,
    /// Whether the template takes tool results only as a field of the message that called.
    pub inlines_results: bool,
}

impl Quirks {
    pub fn probe(jinja: &Jinja, later_system: Support) -> Self {
        let only_system = json!({ "messages": [{ "role": "system", "content": "Hi" }] });
        Self {
            later_system,
            call_syntax: tools::probe_syntax(jinja),
            needs_query: jinja.render(&only_system).is_err(),
            inlines_results: inline_results::are_needed(jinja),
        }
    }
}
