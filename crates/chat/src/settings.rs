//! What the server's owner chooses for every conversation, and what the model can do.

use serde_json::{Map, Value};

use crate::{CallSyntax, Effort};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChatSettings {
    /// Jinja source to use instead of the model's own.
    pub template: Option<String>,
    /// For requests that leave them out. Not the effort, which has its own setting.
    pub template_variables: Map<String, Value>,
    /// For requests that name none.
    pub default_effort: Option<Effort>,
    /// Whatever a request says.
    pub forced_effort: Option<Effort>,
    /// For requests that name none.
    pub thinking_budget: Option<usize>,
    /// Forced when a budget is spent. At most 64 tokens, the last of which ends the thinking.
    pub thinking_end_text: Option<String>,
    /// Ends each tool's description with the names of its required parameters.
    pub restate_required_fields: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Abilities {
    pub thinks: bool,
    /// Those that the template tells apart, ascending; the rest are mapped to them. A template
    /// with only a switch has `None` and `High`.
    pub efforts: Vec<Effort>,
    /// What a request that names none gets. `None` if the model does not think.
    pub default_effort: Option<Effort>,
    /// For a system message that is not at the start.
    pub later_system: Support,
    /// `Patched` means the built-in tool block.
    pub tools: Support,
    pub call_syntax: CallSyntax,
    /// The Jinja source, as it was given.
    pub template: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// The template does it.
    Native,
    /// It is done on the template's behalf.
    Patched,
    Unsupported,
}

impl Support {
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Patched => "patched",
            Self::Unsupported => "unsupported",
        }
    }
}
