//! The `system` and `messages` of a Messages body.

use riffle_chat::{Message, Part, Role, ToolCall};
use serde_json::Value;

use crate::app::App;
use crate::body::Fields;
use crate::dialect::content::{Media, assistant_turn, tool_result, typed_parts};
use crate::error::{ApiError, Result};

pub const MESSAGES: &str = "messages";

pub fn read(app: &App, fields: &mut Fields) -> Result<Vec<Message>> {
    let mut history = Vec::new();
    if fields.peek("system").is_some() {
        let content = parts(fields, "system", Media::Refuse)?;
        history.extend((!content.is_empty()).then(|| Message::of_parts(Role::System, content)));
    }
    let messages = fields.objects(MESSAGES)?;
    if messages.is_empty() {
        return Err(fields.invalid(MESSAGES, "must not be empty"));
    }
    for mut message in messages {
        match message.required::<String>("role")?.as_str() {
            "user" => read_user(&mut message, &mut history)?,
            "assistant" => read_assistant(app, &mut message, assistant_turn(&mut history))?,
            "system" | "developer" => {
                history.push(Message::of_parts(Role::System, parts(&mut message, "content", Media::Refuse)?))
            }
            _ => return Err(message.invalid("role", "must be user, assistant or system")),
        }
    }
    Ok(history)
}

/// Tools' results become messages of their own, ahead of whatever the user adds.
fn read_user(message: &mut Fields, history: &mut Vec<Message>) -> Result<()> {
    let (results, others): (Vec<_>, Vec<_>) =
        typed_parts(message, "content")?.into_iter().partition(|(kind, _)| kind == "tool_result");
    let has_own_turn = results.is_empty() || !others.is_empty();
    for (_, block) in results {
        history.push(result(block)?);
    }
    if has_own_turn {
        let media = Media::for_message(Role::User, history);
        let content = others.into_iter().map(|(kind, block)| part(&kind, block, media));
        history.push(Message::of_parts(Role::User, content.collect::<Result<_>>()?));
    }
    Ok(())
}

fn result(mut block: Fields) -> Result<Message> {
    // Templates have no mark for a failure.
    let mut content = Vec::from_iter(block.flag("is_error")?.then(|| Part::Text("Error: ".into())));
    if block.peek("content").is_some() {
        content.extend(parts(&mut block, "content", Media::Note)?);
    }
    Ok(tool_result(Some(block.required("tool_use_id")?), content))
}

fn read_assistant(app: &App, message: &mut Fields, turn: &mut Message) -> Result<()> {
    for (kind, mut block) in typed_parts(message, "content")? {
        match kind.as_str() {
            "thinking" => {
                let text = thinking(app, &mut block)?;
                if !text.is_empty() {
                    turn.reasoning.get_or_insert_default().push_str(&text);
                }
            }
            "tool_use" => turn.calls.push(ToolCall {
                id: block.required("id")?,
                name: block.required("name")?,
                arguments: Value::Object(block.optional("input")?.unwrap_or_default()).to_string(),
            }),
            // What Anthropic's own servers did in an earlier part of the session.
            "redacted_thinking" | "server_tool_use" | "mcp_tool_use" => {}
            hosted if hosted.ends_with("_tool_result") => {}
            _ => turn.content.push(part(&kind, block, Media::Refuse)?),
        }
    }
    Ok(())
}

/// Thinking that was hidden under another key is lost, and the conversation goes on without it.
fn thinking(app: &App, block: &mut Fields) -> Result<String> {
    let shown: String = block.optional("thinking")?.unwrap_or_default();
    Ok(match block.optional::<String>("signature")? {
        Some(signature) if shown.is_empty() => app.seal().open(&signature).unwrap_or_default(),
        _ => shown,
    })
}

fn parts(fields: &mut Fields, name: &str, media: Media) -> Result<Vec<Part>> {
    typed_parts(fields, name)?.into_iter().map(|(kind, block)| part(&kind, block, media)).collect()
}

fn part(kind: &str, mut block: Fields, media: Media) -> Result<Part> {
    let is_plain = block.peek("source").is_some_and(|source| source["type"] == "text");
    match kind {
        "text" => Ok(Part::Text(block.required("text")?)),
        "tool_reference" => Ok(Part::ToolReference(block.required("tool_name")?)),
        "document" if is_plain => Ok(Part::Text(block.object("source")?.required("data")?)),
        "tool_use" | "tool_result" | "thinking" => {
            Err(ApiError::invalid(&block.path("type"), format!("a {kind} block does not belong here")))
        }
        _ => media.part(&block, kind),
    }
}
