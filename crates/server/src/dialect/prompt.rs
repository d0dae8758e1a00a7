//! The `prompt` of the two plain completion routes.

use riffle_chat::{Chat, Prompt};
use serde_json::Value;

use super::scheduling::cache_salt;
use crate::body::Fields;
use crate::error::{ApiError, Result};

pub const FIELD: &str = "prompt";

/// Text or token ids, alone or as a batch of one. The caller writes the whole prompt here, so
/// control tokens in the text count.
pub fn read(chat: &Chat, fields: &mut Fields) -> Result<Prompt> {
    let is_prompt = |value: &Value| value.is_string() || value.is_array();
    let whole: Value = fields.required(FIELD)?;
    let prompt = match whole.as_array().map(Vec::as_slice) {
        Some([only]) if is_prompt(only) => only,
        Some(batch @ [_, ..]) if batch.iter().all(is_prompt) => {
            return Err(ApiError::unsupported(FIELD, "a batch of prompts is not supported"));
        }
        _ => &whole,
    };
    let cache_salt = cache_salt(fields)?;
    if let Value::String(text) = prompt {
        return chat
            .raw_prompt(text, cache_salt, &fields.permit())
            .map_err(|error| ApiError::from_prompt(FIELD, error));
    }
    let tokens = prompt.as_array().and_then(|ids| ids.iter().map(token_id).collect());
    let tokens = tokens.ok_or_else(|| fields.invalid(FIELD, "must be a string or an array of token ids"))?;
    Ok(Prompt { cache_salt, ..Prompt::new(tokens) })
}

pub fn token_id(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}
