//! A message's content, which every dialect gives as a string or as typed parts.

use riffle_chat::{Message, Part, Role};
use serde_json::Value;

use crate::body::Fields;
use crate::error::{ApiError, Result};

/// What becomes of an image, a sound or a file, none of which the model can take.
#[derive(Clone, Copy)]
pub enum Media {
    Refuse,
    /// An agent resends a tool's output with every later request, so a refusal would end its
    /// session. The model reads a note instead.
    Note,
}

impl Media {
    /// Agents put a tool's image in its result, or in a user's message right after it.
    pub fn for_message(role: Role, history: &[Message]) -> Self {
        let follows_tool = history.last().is_some_and(|last| last.role == Role::Tool);
        if role == Role::Tool || follows_tool { Self::Note } else { Self::Refuse }
    }

    pub fn part(self, fields: &Fields, kind: &str) -> Result<Part> {
        match self {
            Self::Note => Ok(Part::Text(format!("[{kind} left out: this model reads only text]"))),
            Self::Refuse => Err(ApiError::unsupported(
                &fields.path("type"),
                format!("only text is supported, not {kind:?}"),
            )),
        }
    }
}

/// A string counts as one part of type `text`.
pub fn typed_parts(fields: &mut Fields, name: &str) -> Result<Vec<(String, Fields)>> {
    match fields.peek(name) {
        Some(Value::String(_)) => Ok(vec![("text".into(), fields.wrap(name, "text"))]),
        None | Some(Value::Array(_)) => {
            fields.objects(name)?.into_iter().map(|mut part| Ok((part.required("type")?, part))).collect()
        }
        Some(_) => Err(fields.invalid(name, "must be a string or an array of parts")),
    }
}

/// For both of OpenAI's dialects.
pub fn openai_parts(fields: &mut Fields, name: &str, media: Media) -> Result<Vec<Part>> {
    let part = |(kind, mut part): (String, Fields)| match kind.as_str() {
        "text" | "input_text" | "output_text" => Ok(Part::Text(part.required("text")?)),
        "refusal" => Ok(Part::Text(part.required("refusal")?)),
        _ => media.part(&part, &kind),
    };
    typed_parts(fields, name)?.into_iter().map(part).collect()
}

pub fn tool_result(call_id: Option<String>, content: Vec<Part>) -> Message {
    Message { call_id, ..Message::of_parts(Role::Tool, content) }
}

/// The assistant's turn at the end of `history`, which is begun if there is none.
pub fn assistant_turn(history: &mut Vec<Message>) -> &mut Message {
    if history.last().is_none_or(|last| last.role != Role::Assistant) {
        history.push(Message::of_parts(Role::Assistant, Vec::new()));
    }
    history.last_mut().expect("the history ends with the turn")
}
