//! The `system` and `messages` of a Messages body.

use riffle_chat::{Message, Part, Role, ToolCall};
use serde_json::Value;

use crate::body::Fields;
use crate::dialect::content::{MediaPolicy, assistant_turn, tool_result, typed_parts};
use crate::error::Result;
use crate::model_handle::ModelHandle;

pub const MESSAGES: &str = "messages";

pub fn read(model: &ModelHandle, fields: &mut Fields) -> Result<Vec<Message>> {
    let mut history = Vec::new();
    let in_system = MediaPolicy::for_message(model, Role::System, &[]);
    if fields.peek("system").is_some() {
        let content = parts(fields, "system", in_system)?;
        history.extend((!content.is_empty()).then(|| Message::of_parts(Role::System, content)));
    }
    let messages = fields.objects(MESSAGES)?;
    if messages.is_empty() {
        return Err(fields.invalid(MESSAGES, "must not be empty"));
    }
    for mut message in messages {
        match message.required::<String>("role")?.as_str() {
            "user" => read_user(model, &mut message, &mut history)?,
            "assistant" => read_assistant(model, &mut message, assistant_turn(&mut history))?,
            "system" | "developer" => {
                history.push(Message::of_parts(Role::System, parts(&mut message, "content", in_system)?))
            }
            _ => return Err(message.invalid("role", "must be user, assistant or system")),
        }
    }
    Ok(history)
}

/// Tools' results become messages of their own, ahead of whatever the user adds.
fn read_user(model: &ModelHandle, message: &mut Fields, history: &mut Vec<Message>) -> Result<()> {
    let (results, others): (Vec<_>, Vec<_>) =
        typed_parts(message, "content")?.into_iter().partition(|(kind, _)| kind == "tool_result");
    let has_own_turn = results.is_empty() || !others.is_empty();
    for (_, block) in results {
        history.push(result(block, MediaPolicy::for_message(model, Role::Tool, history))?);
    }
    if has_own_turn {
        let media = MediaPolicy::for_message(model, Role::User, history);
        history.push(Message::of_parts(Role::User, from_blocks(others, media)?));
    }
    Ok(())
}

fn result(mut block: Fields, media: MediaPolicy) -> Result<Message> {
    // Templates have no mark for a failure.
    let mut content = Vec::from_iter(block.flag("is_error")?.then(|| Part::Text("Error: ".into())));
    if block.peek("content").is_some() {
        content.extend(parts(&mut block, "content", media)?);
    }
    Ok(tool_result(Some(block.required("tool_use_id")?), content))
}

fn read_assistant(model: &ModelHandle, message: &mut Fields, turn: &mut Message) -> Result<()> {
    let media = MediaPolicy::for_message(model, Role::Assistant, &[]);
    for (kind, mut block) in typed_parts(message, "content")? {
        match kind.as_str() {
            "thinking" => {
                let text = thinking(model, &mut block)?;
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
            _ => turn.content.extend(from_blocks([(kind, block)], media)?),
        }
    }
    Ok(())
}

/// Thinking that was hidden under another key is lost, and the conversation goes on without it.
fn thinking(model: &ModelHandle, block: &mut Fields) -> Result<String> {
    let shown: String = block.optional("thinking")?.unwrap_or_default();
    Ok(match block.optional::<String>("signature")? {
        Some(signature) if shown.is_empty() => model.server.cipher().decrypt(&signature).unwrap_or_default(),
        _ => shown,
    })
}

fn parts(fields: &mut Fields, name: &str, media: MediaPolicy) -> Result<Vec<Part>> {
    from_blocks(typed_parts(fields, name)?, media)
}

fn from_blocks(blocks: impl IntoIterator<Item = (String, Fields)>, media: MediaPolicy) -> Result<Vec<Part>> {
    let mut content = Vec::new();
    for (kind, mut block) in blocks {
        let source = block.peek("source").and_then(|source| source["type"].as_str());
        match (kind.as_str(), source) {
            ("text", _) => content.push(Part::Text(block.required("text")?)),
            ("tool_reference", _) => content.push(Part::ToolReference(block.required("tool_name")?)),
            ("document", Some("text")) => content.push(Part::Text(block.object("source")?.required("data")?)),
            ("document", Some("content")) => {
                content.extend(parts(&mut block.object("source")?, "content", media)?)
            }
            ("tool_use" | "tool_result" | "thinking", _) => {
                return Err(block.invalid("type", format!("a {kind} block does not belong here")));
            }
            _ => content.push(media.part(block, &kind)?),
        }
    }
    Ok(content)
}
