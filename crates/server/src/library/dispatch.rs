//! Takes a request to its model, and holds the model until the last byte of the answer.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http_body_util::BodyExt;
use percent_encoding::percent_decode_str;
use riffle_chat::Cost;
use serde::Deserialize;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::Library;
use crate::access::may_be_cross_site;
use crate::body::{json, upload};
use crate::error::{ApiError, Result};
use crate::hosted::routes::unknown_route;
use crate::hosted::{Hosted, stored_responses};
use crate::info;

/// Those that take a body and need the model. Nothing else may load one.
const WORK: [&str; 11] = [
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/v1/judgments",
    "/v1/systemone",
    "/apply-template",
    "/completion",
    "/tokenize",
    "/detokenize",
];

pub fn router(library: &Arc<Library>) -> Router {
    let router = match &library.only {
        Some(_) => Router::new().fallback(to_the_only),
        None => WORK
            .iter()
            .fold(Router::new(), |router, path| router.route(path, post(by_body)))
            .route("/props", get(by_query))
            .route("/status", get(if_loaded))
            .route("/metrics", get(if_loaded))
            .route("/v1/memory/release", post(if_loaded))
            .route("/health", get(info::health))
            .route("/ready", get(ready))
            .fallback(unknown_route),
    };
    router.with_state(Arc::clone(library)).merge(stored_responses(library.shared()))
}

async fn to_the_only(State(library): State<Arc<Library>>, request: Request) -> Result<Response> {
    let only = library.only.as_ref().expect("it is the route of a library of one");
    let (hosted, path) = (only.hosted(), request.uri().path());
    let needs_a_load = match path {
        "/ready" => match hosted.changed_file() {
            Some(change) => return Err(begin_reload(&library, &only.id, &change)),
            None => false,
        },
        // Only a load can tell what a model that has changed is like now.
        "/props" => hosted.changed_file().is_some() && !may_be_cross_site(request.headers()),
        _ => request.method() == Method::POST && WORK.contains(&path),
    };
    if needs_a_load {
        drop(hosted);
        return leased(&library, &only.id, request).await;
    }
    Ok(forward(&hosted, request).await)
}

/// Says why the model is not ready. A probe cannot wait for the load, and no request may come to start it.
fn begin_reload(library: &Library, id: &str, change: &str) -> ApiError {
    let presence = library.pool.presence(id);
    if !presence.is_loading
        && let Ok(lease) = library.pool.lease(id)
    {
        tokio::spawn(async move { drop(lease.hosted().await) });
    }
    let Some(error) = presence.error else { return ApiError::model_changed(change) };
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "model_load_failed", format!("cannot load {id}: {error}"))
}

async fn by_body(State(library): State<Arc<Library>>, request: Request) -> Result<Response> {
    #[derive(Deserialize)]
    struct Addressed {
        model: Option<Value>,
    }
    let (parts, body) = request.into_parts();
    let bytes = upload::collect(library.shared(), body).await?;
    // A long body would stall every stream.
    let body = bytes.clone();
    let addressed = library
        .shared()
        .workers
        .run(Cost::of_text(body.len()), pending(), move |_| json::parse::<Addressed>(&body));
    let name = match addressed.await?.model {
        Some(Value::String(name)) => Some(name).filter(|name| !name.is_empty()),
        Some(_) => return Err(ApiError::invalid("model", "must be a string")),
        None => named_in(&parts.uri),
    };
    let model = library.find(name.as_deref()).await?;
    leased(&library, &model.id, Request::from_parts(parts, bytes.into())).await
}

/// Loads the model, unless a page of another site may have asked.
async fn by_query(State(library): State<Arc<Library>>, request: Request) -> Result<Response> {
    let model = library.find(named_in(request.uri()).as_deref()).await?;
    if may_be_cross_site(request.headers()) {
        let hosted = library.pool.presence(&model.id).hosted.ok_or_else(|| not_loaded(&model.id))?;
        return Ok(forward(&hosted, request).await);
    }
    leased(&library, &model.id, request).await
}

/// Watching a model neither loads it nor keeps it.
async fn if_loaded(State(library): State<Arc<Library>>, request: Request) -> Result<Response> {
    let id = library.find(named_in(request.uri()).as_deref()).await?.id;
    match (library.pool.presence(&id).hosted, request.uri().path()) {
        (Some(hosted), _) => Ok(forward(&hosted, request).await),
        (None, "/metrics") => Err(not_loaded(&id)),
        (None, _) => Ok(Json(json!({ "model": id, "loaded": false })).into_response()),
    }
}

fn not_loaded(id: &str) -> ApiError {
    ApiError::new(StatusCode::CONFLICT, "model_not_loaded", format!("{id} is not loaded"))
}

async fn ready(State(library): State<Arc<Library>>) -> Result<Json<Value>> {
    if *library.shared().draining.borrow() {
        return Err(ApiError::shutting_down());
    }
    Ok(info::health().await)
}

async fn leased(library: &Library, id: &str, request: Request) -> Result<Response> {
    let lease = library.pool.lease(id)?;
    let response = forward(&lease.hosted().await?, request).await;
    if response.body().size_hint().exact().is_some() {
        return Ok(response);
    }
    let hold = move |frame| {
        let _held = &lease;
        frame
    };
    Ok(response.map(|body| Body::new(body.map_frame(hold))))
}

async fn forward(hosted: &Hosted, request: Request) -> Response {
    hosted.router().oneshot(request).await.unwrap_or_else(|never: Infallible| match never {})
}

/// From `?model=`.
pub(crate) fn named_in(uri: &Uri) -> Option<String> {
    let name = uri.query()?.split('&').find_map(|pair| pair.strip_prefix("model="))?.replace('+', " ");
    Some(percent_decode_str(&name).decode_utf8_lossy().into_owned()).filter(|name| !name.is_empty())
}
