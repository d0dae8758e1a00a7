//! llama-server's `/tokenize` and `/detokenize`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::app::{App, Served};
use crate::body::{Fields, receive};
use crate::error::{ApiError, Result};

pub async fn tokenize(State(app): State<Arc<App>>, body: Body) -> Result<Response> {
    receive(&app, body, |served, fields| Ok(Json(to_tokens(served, fields)?).into_response())).await
}

pub async fn detokenize(State(app): State<Arc<App>>, body: Body) -> Result<Response> {
    receive(&app, body, |served, fields| Ok(Json(to_text(served, fields)?).into_response())).await
}

fn to_tokens(served: &Served, mut fields: Fields) -> Result<Value> {
    let tokenizer = &served.chat.tokenizer;
    let content: String = fields.required("content")?;
    let bos = if fields.flag("add_special")? { tokenizer.bos() } else { None };
    let ids = match fields.optional("parse_special")? {
        Some(false) => tokenizer.encode_plain(&content),
        _ => tokenizer.encode(&content),
    };
    let ids = bos.into_iter().chain(ids.map_err(|error| fields.invalid("content", error))?);
    if !fields.flag("with_pieces")? {
        return Ok(json!({ "tokens": Value::from_iter(ids) }));
    }
    let with_piece = |id| {
        let bytes = tokenizer.bytes(id);
        json!({ "id": id, "piece": str::from_utf8(bytes).map_or_else(|_| Value::from(bytes), Value::from) })
    };
    Ok(json!({ "tokens": Value::from_iter(ids.map(with_piece)) }))
}

fn to_text(served: &Served, mut fields: Fields) -> Result<Value> {
    let ids: Vec<u32> = fields.required("tokens")?;
    let vocabulary = served.engine.vocabulary().max(served.chat.tokenizer.vocabulary());
    if let Some(i) = ids.iter().position(|&id| id as usize >= vocabulary) {
        let problem = format!("{} is outside the vocabulary of {vocabulary}", ids[i]);
        return Err(ApiError::invalid(&format!("tokens[{i}]"), problem));
    }
    Ok(json!({ "content": served.chat.tokenizer.decode(&ids) }))
}
