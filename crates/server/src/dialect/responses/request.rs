//! The settings in a Responses body.

use serde_json::{Value, json};

use crate::body::Fields;
use crate::dialect::chat_request::{self, ChatRequest};
use crate::error::{ApiError, Result};

/// A response repeats its request's settings. Call this before they are taken out of `fields`.
pub fn echo(fields: &Fields) -> Value {
    let mut echo = json!({
        "instructions": null,
        "previous_response_id": null,
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": true,
        "reasoning": null,
        "text": { "format": { "type": "text" } },
        "max_output_tokens": null,
        "temperature": null,
        "top_p": null,
        "truncation": "disabled",
        "store": true,
        "metadata": {},
    });
    for (name, value) in echo.as_object_mut().into_iter().flatten() {
        if let Some(given) = fields.peek(name) {
            value.clone_from(given);
        }
    }
    echo
}

pub fn refuse_missing_features(fields: &Fields) -> Result<()> {
    fields.refuse("conversation", &[])?;
    fields.refuse("prompt", &[])?;
    fields.refuse("background", &[json!(false)])?;
    fields.refuse("truncation", &[json!("disabled")])?;
    fields.refuse("top_logprobs", &[json!(0)])
}

/// Reads the effort and the format.
pub fn read_answer_settings(fields: &mut Fields, request: &mut ChatRequest) -> Result<()> {
    request.conversation.effort = chat_request::effort(&mut fields.object("reasoning")?, "effort")?;
    let mut text = fields.object("text")?;
    if text.peek("format").is_none() {
        return Ok(());
    }
    let mut format = text.object("format")?;
    match format.required::<String>("type")?.as_str() {
        "text" => {}
        "json_object" => request.require_object(&format),
        "json_schema" => request.require_schema(&mut format, "schema")?,
        _ => return Err(format.invalid("type", "must be text, json_object or json_schema")),
    }
    Ok(())
}

pub fn wants_encrypted_reasoning(fields: &mut Fields) -> Result<bool> {
    let extras: Vec<String> = fields.optional("include")?.unwrap_or_default();
    if extras.iter().any(|extra| extra == "message.output_text.logprobs") {
        return Err(ApiError::unsupported("include", "log-probabilities are only in the completion routes"));
    }
    Ok(extras.iter().any(|extra| extra == "reasoning.encrypted_content"))
}
