//! Chat Completions' `messages`, as a conversation.

use riffle_chat::{Conversation, Message, Part, Role};
use serde_json::{Value, json};

use super::scheduling::cache_salt;
use crate::body::Fields;
use crate::error::{ApiError, Result};

pub fn read(fields: &mut Fields) -> Result<Conversation> {
    let messages: Vec<Message> =
        fields.objects("messages")?.into_iter().map(message).collect::<Result<_>>()?;
    if messages.is_empty() {
        return Err(fields.invalid("messages", "must not be empty"));
    }
    Ok(Conversation {
        template_variables: fields.optional("chat_template_kwargs")?.unwrap_or_default(),
        cache_salt: cache_salt(fields)?,
        ..Conversation::new(messages)
    })
}

fn message(mut fields: Fields) -> Result<Message> {
    let role = match fields.required::<String>("role")?.as_str() {
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" | "function" => {
            return Err(ApiError::unsupported(&fields.path("role"), "tools are not supported"));
        }
        _ => return Err(fields.invalid("role", "must be system, developer, user or assistant")),
    };
    fields.refuse("tool_calls", &[json!([])])?;
    fields.refuse("function_call", &[])?;
    let content = match fields.peek("content") {
        None if role == Role::Assistant => Vec::new(),
        None | Some(Value::String(_)) => vec![Part::Text(fields.required("content")?)],
        Some(Value::Array(_)) => fields.objects("content")?.into_iter().map(part).collect::<Result<_>>()?,
        Some(_) => return Err(fields.invalid("content", "must be a string or an array of parts")),
    };
    Ok(Message { reasoning: fields.optional("reasoning_content")?, ..Message::of_parts(role, content) })
}

fn part(mut fields: Fields) -> Result<Part> {
    match fields.required::<String>("type")?.as_str() {
        "text" => Ok(Part::Text(fields.required("text")?)),
        other => {
            Err(ApiError::unsupported(&fields.path("type"), format!("only text is supported, not {other:?}")))
        }
    }
}
