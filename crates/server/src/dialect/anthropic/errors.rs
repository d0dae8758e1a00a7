//! Errors in Anthropic's shape.

use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use serde_json::{Value, json};

use crate::error::{ApiError, Overflow};

/// Wraps every other layer, since the guard and the router fail before any dialect is chosen.
pub async fn reshape_errors(request: Request, next: Next) -> Response {
    let rest = request.uri().path().strip_prefix("/v1/messages");
    let is_ours = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    let mut response = next.run(request).await;
    if is_ours && let Some(error) = response.extensions_mut().remove::<ApiError>() {
        response.headers_mut().remove(header::CONTENT_LENGTH);
        *response.body_mut() = Body::from(json(&error).to_string());
    }
    response
}

pub fn json(error: &ApiError) -> Value {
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
