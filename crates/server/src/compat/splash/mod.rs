//! Splash's routes: `/status`, scoring, and releasing a model's memory.

mod scoring;
mod status;

use std::path::Path;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::generator::Feature;
use crate::model_handle::ModelHandle;
pub use scoring::{judgments, system_one};
pub use status::status;

pub async fn release_memory(Extension(model): Extension<Arc<ModelHandle>>) -> Result<Json<Value>> {
    let engine = Arc::clone(&model.require_local(Feature::MemoryRelease)?.engine);
    // The call waits for the engine's thread, which would stall every stream.
    let outcome = tokio::task::spawn_blocking(move || engine.release_memory()).await;
    match outcome.map_err(ApiError::internal)? {
        Ok(()) => Ok(Json(json!({ "status": "ok" }))),
        Err(busy) => Err(ApiError::new(StatusCode::CONFLICT, "engine_busy", busy.to_string())),
    }
}

/// `owned_by` in `/v1/models`. oMLX, which starts riffle through a link named `splash`, checks it.
pub fn owner() -> &'static str {
    let is_splash = |program| Path::new(&program).file_stem().is_some_and(|name| name == "splash");
    if std::env::args_os().next().is_some_and(is_splash) { "splash" } else { "riffle" }
}
