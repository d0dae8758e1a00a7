//! llama-server's `/tokenize` and `/detokenize`.

use std::sync::Arc;

use axum::Extension;
use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::body::{Fields, receive_local};
use crate::error::{ApiError, Result};
use crate::generator::LocalGenerator;
use crate::model_handle::ModelHandle;

pub async fn tokenize(Extension(model): Extension<Arc<ModelHandle>>, body: Body) -> Result<Response> {
    receive_local(&model, body, to_tokens).await
}

pub async fn detokenize(Extension(model): Extension<Arc<ModelHandle>>, body: Body) -> Result<Response> {
    receive_local(&model, body, |local, fields| Ok(Json(to_text(local, fields)?).into_response())).await
}

fn to_tokens(local: &LocalGenerator, mut fields: Fields) -> Result<Response> {
    let tokenizer = &local.chat.tokenizer;
    let content: String = fields.required("content")?;
    let bos = if fields.flag("add_special")? { tokenizer.bos() } else { None };
    let ids = tokenizer.encode_within(
        &content,
        fields.optional("parse_special")?.unwrap_or(true),
        &fields.permit(),
    );
    let ids = bos.into_iter().chain(ids.map_err(|error| fields.invalid("content", error))?);
    let with_pieces = fields.flag("with_pieces")?;
    // Written a token at a time: as one `Value`, millions of them would take a gigabyte.
    let mut text = String::from(r#"{"tokens":["#);
    for (index, id) in ids.enumerate() {
        let bytes = tokenizer.bytes(id);
        let piece = || str::from_utf8(bytes).map_or_else(|_| Value::from(bytes), Value::from);
        let token = if with_pieces { json!({ "id": id, "piece": piece() }) } else { id.into() };
        text.extend([if index > 0 { "," } else { "" }, &token.to_string()]);
    }
    Ok(([(header::CONTENT_TYPE, "application/json")], text + "]}").into_response())
}

fn to_text(local: &LocalGenerator, mut fields: Fields) -> Result<Value> {
    let ids: Vec<u32> = fields.required("tokens")?;
    let vocabulary = local.engine.vocabulary().max(local.chat.tokenizer.vocabulary());
    if let Some(i) = ids.iter().position(|&id| id as usize >= vocabulary) {
        let problem = format!("{} is outside the vocabulary of {vocabulary}", ids[i]);
        return Err(ApiError::invalid(&format!("tokens[{i}]"), problem));
    }
    Ok(json!({ "content": local.chat.tokenizer.decode(&ids) }))
}
