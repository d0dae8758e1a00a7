//! oMLX's routes under `/admin/api`. A model is only ever looked up by name, and never opened by it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde_json::{Map, Value, json};

use super::{Compatibility, DownloadRequest, Library, Listed, SCAN_LIFE, lock};
use crate::body::{Fields, receive_object};
use crate::error::{ApiError, Result};

type Shared = State<Arc<Library>>;
pub(super) type Name = std::result::Result<Path<String>, PathRejection>;

pub fn router() -> Router<Arc<Library>> {
    let routes = Router::new()
        .route("/models", get(async |State(library): Shared| list(&library, SCAN_LIFE).await))
        .route("/reload", post(async |State(library): Shared| list(&library, Duration::ZERO).await))
        .route(
            "/models/{id}/load",
            post(async |State(library): Shared, id| load(&library, &named(id)?).await),
        )
        .route(
            "/models/{id}/unload",
            post(async |State(library): Shared, id| unload(&library, &named(id)?).await),
        )
        .route("/models/{id}/settings", put(configure))
        .route("/hf/download", post(download))
        .route(
            "/hf/tasks",
            get(async |State(library): Shared| Json(json!({ "tasks": library.downloads.list() }))),
        )
        .route(
            "/hf/cancel/{id}",
            post(async |State(library): Shared, id| library.downloads.cancel(&named(id)?).map(Json)),
        );
    Router::new().nest("/admin/api", routes)
}

pub(super) fn named(name: Name) -> Result<String> {
    name.map(|Path(name)| name).map_err(|rejection| ApiError::invalid("id", rejection))
}

async fn list(library: &Arc<Library>, oldest_scan: Duration) -> Result<Json<Value>> {
    library.rescan_if_older(oldest_scan).await?;
    Ok(Json(json!({
        "memory": { "limit_bytes": library.pool.limit, "used_bytes": library.pool.used_bytes() },
        "can_download": library.pool.shelf.download_obstacle().is_none(),
        "models": Value::from_iter(library.models().iter().map(|model| entry(library, model))),
    })))
}

fn entry(library: &Library, model: &Listed) -> Value {
    let presence = library.pool.presence(&model.id);
    let state = match (&presence.hosted, presence.is_loading) {
        (Some(_), _) => "loaded",
        (None, true) => "loading",
        (None, false) => "unloaded",
    };
    let engines = model.external_engines.iter().map(|Compatibility { engine, obstacle }| {
        json!({ "name": engine.name(), "compatible": obstacle.is_none(), "reason": obstacle })
    });
    json!({
        "id": model.id,
        "state": state,
        "size_bytes": model.size_bytes,
        "planned_bytes": presence.bytes,
        "active_requests": presence.requests,
        "error": presence.error,
        "settings": library.pool.store.get(&model.id),
        "external_engines": Value::from_iter(engines),
    })
}

pub(super) async fn load(library: &Arc<Library>, name: &str) -> Result<Json<Value>> {
    let model = library.find(Some(name)).await?;
    library.pool.lease(&model.id)?.hosted().await?;
    Ok(Json(entry(library, &model)))
}

pub(super) async fn unload(library: &Arc<Library>, name: &str) -> Result<Json<Value>> {
    let model = library.find(Some(name)).await?;
    if library.only.as_ref().is_some_and(|only| only.hosted().engine().is_none()) {
        return Err(needs_a_library("an external engine runs as long as a server of one model"));
    }
    library.pool.dismiss(&model.id).await;
    Ok(Json(entry(library, &model)))
}

async fn configure(State(library): Shared, name: Name, body: Body) -> Result<Json<Value>> {
    let changes = receive_object(library.shared(), body).await?;
    let model = library.find(Some(&named(name)?)).await?;
    let work = move || change(&library, &model, &changes).map(|()| Json(entry(&library, &model)));
    tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)?
}

fn change(library: &Library, model: &Listed, changes: &Map<String, Value>) -> Result<()> {
    let (_turn, pool, id) = (lock(&library.changing), &library.pool, &model.id);
    let old = pool.store.get(id);
    let mut new = old.clone();
    changes.iter().try_for_each(|(key, value)| new.set(key, value))?;

    if let Some(alias) = new.model_alias.as_ref().filter(|_| changes.contains_key("model_alias"))
        && let Some(other) = library
            .models()
            .into_iter()
            .find(|other| other.id != *id && library.names(&other.id).contains(alias))
    {
        return Err(ApiError::invalid("model_alias", format!("already names {}", other.id)));
    }
    if library.only.is_some() && !new.loads_like(&old) {
        return Err(needs_a_library("flags set the context, draft and engine of a server of one model"));
    }
    let chosen = new.external_engine().filter(|&engine| Some(engine) != old.external_engine());
    let fit = model.external_engines.iter().find(|fit| Some(fit.engine) == chosen);
    if let Some(obstacle) = fit.and_then(|fit| fit.obstacle.as_ref()) {
        return Err(ApiError::invalid("external_engine", obstacle));
    }

    pool.store.update(id, changes).map_err(ApiError::internal)?;
    pool.refresh(id);
    if !pool.store.get(id).loads_like(&old) {
        drop(pool.dismiss(id));
    }
    Ok(())
}

fn needs_a_library(fact: &str) -> ApiError {
    ApiError::new(
        StatusCode::BAD_REQUEST,
        "restart_required",
        format!("{fact}; start it without --model for this"),
    )
}

async fn download(State(library): Shared, body: Body) -> Result<Json<Value>> {
    let body = receive_object(library.shared(), body).await?;
    let field = |name: &str| Fields::with(name, body.get(name).cloned().unwrap_or_default());
    let repo: String = field("repo_id").required("repo_id")?;
    let files: Vec<String> = field("files").optional("files")?.unwrap_or_default();
    let request = DownloadRequest { repo, files, is_unchecked: field("unchecked").flag("unchecked")? };
    if let Some(obstacle) = library.pool.shelf.download_obstacle() {
        return Err(ApiError::new(StatusCode::CONFLICT, "cannot_download", obstacle));
    }
    let download =
        library.pool.shelf.download(request.clone()).map_err(|error| ApiError::invalid("repo_id", error))?;
    let own = Arc::clone(&library);
    library.downloads.start(request, download, move || own.rescan()).map(Json)
}
