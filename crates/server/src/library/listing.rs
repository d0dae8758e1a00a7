//! `/v1/models`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{Method, Uri};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::admin::{self, Name, named};
use super::{Library, SCAN_LIFE};
use crate::error::Result;
use crate::hosted::owner;
use crate::hosted::routes::unknown_method;

pub fn router() -> Router<Arc<Library>> {
    Router::new().route("/v1/models", get(models)).route("/v1/models/{*id}", get(model).post(act))
}

async fn models(State(library): State<Arc<Library>>) -> Result<Json<Value>> {
    library.rescan_if_older(SCAN_LIFE).await?;
    let (default, mut models) = (library.default_model().map(|model| model.id), library.models());
    models.sort_by_key(|model| Some(&model.id) != default.as_ref());
    let entries = |id: &str| Vec::from_iter(library.names(id).iter().map(|name| entry(&library, id, name)));
    let data = Vec::from_iter(models.iter().flat_map(|model| entries(&model.id)));
    Ok(Json(json!({ "object": "list", "data": data })))
}

async fn model(State(library): State<Arc<Library>>, name: Name) -> Result<Json<Value>> {
    let name = named(name)?;
    let model = library.find(Some(&name)).await?;
    Ok(Json(entry(&library, &model.id, &name)))
}

/// An id may have slashes, so the router cannot tell where it ends.
async fn act(State(library): State<Arc<Library>>, uri: Uri, path: Name) -> Result<Json<Value>> {
    match named(path)?.rsplit_once('/') {
        Some((name, "load")) => admin::load(&library, name).await,
        Some((name, "unload")) => admin::unload(&library, name).await,
        _ => Err(unknown_method(Method::POST, uri).await),
    }
}

fn entry(library: &Library, id: &str, name: &str) -> Value {
    let loaded = library.pool.presence(id).hosted;
    let hosted = loaded.clone().or(library.only.as_ref().map(|only| only.hosted()));
    let bare =
        || json!({ "id": name, "object": "model", "created": library.shared().started, "owned_by": owner() });
    let mut entry = hosted.map_or_else(bare, |hosted| hosted.entry(name));
    entry["loaded"] = loaded.is_some().into();
    if name != id {
        entry["root"] = id.into();
    }
    entry
}
