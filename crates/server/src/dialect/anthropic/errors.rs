//! Errors in Anthropic's shape.

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::error::{ApiError, Overflow};

pub fn error_json(error: &ApiError) -> Value {
    let kind = match error.status {
        StatusCode::UNAUTHORIZED => "authentication_error",
        StatusCode::FORBIDDEN => "permission_error",
        StatusCode::NOT_FOUND => "not_found_error",
        StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
        StatusCode::SERVICE_UNAVAILABLE => "overloaded_error",
        StatusCode::GATEWAY_TIMEOUT => "timeout_error",
        status if status.is_server_error() => "api_error",
        _ => "invalid_request_error",
    };
    // Claude Code compacts its history on these words, and reads the numbers.
    let message = match error.overflow {
        Some(Overflow::Tokens { tokens, context }) => {
            format!("prompt is too long: {tokens} tokens > {} maximum input tokens", context - 1)
        }
        Some(Overflow::Bytes { bytes, limit }) => {
            format!("prompt is too long: {bytes} bytes > {limit} maximum")
        }
        None => error.message.clone(),
    };
    json!({ "type": "error", "error": { "type": kind, "message": message } })
}
