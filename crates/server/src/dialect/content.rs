//! A message's content, which every dialect gives as a string or as typed parts.

use riffle_chat::{Message, Part, Role};
use serde_json::Value;

use super::files::{self, FileKind};
use crate::body::Fields;
use crate::error::{ApiError, Result};
use crate::model_handle::ModelHandle;

/// What becomes of a message's parts that are not text.
#[derive(Clone, Copy)]
pub struct MediaPolicy {
    has_vision: bool,
    /// An agent resends a tool's output with every later request, so refusing what the model cannot
    /// take would end its session. The model reads a note instead.
    is_from_tool: bool,
}

impl MediaPolicy {
    /// Agents put a tool's image in its result, or in a user's message right after it.
    pub fn for_message(model: &ModelHandle, role: Role, history: &[Message]) -> Self {
        let follows_tool = history.last().is_some_and(|last| last.role == Role::Tool);
        Self { has_vision: model.generator.has_vision(), is_from_tool: role == Role::Tool || follows_tool }
    }

    pub fn part(self, fields: Fields, kind: &str) -> Result<Part> {
        let taken = if self.has_vision { "text, images and PDFs" } else { "text" };
        let note = || Ok(Part::Text(format!("[{kind} left out: this model reads only {taken}]")));
        match files::reader(kind).filter(|_| self.has_vision) {
            Some((holds, read)) => match read(fields)? {
                other if self.is_from_tool && holds == FileKind::Document && !other.file.is_known() => note(),
                attachment => Ok(Part::File(attachment)),
            },
            None if self.is_from_tool => note(),
            None => Err(ApiError::unsupported(
                &fields.path("type"),
                format!("this model reads only {taken}, not {kind:?}"),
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
pub fn openai_parts(fields: &mut Fields, name: &str, media: MediaPolicy) -> Result<Vec<Part>> {
    let part = |(kind, mut part): (String, Fields)| match kind.as_str() {
        "text" | "input_text" | "output_text" => Ok(Part::Text(part.required("text")?)),
        "refusal" => Ok(Part::Text(part.required("refusal")?)),
        _ => media.part(part, &kind),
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
