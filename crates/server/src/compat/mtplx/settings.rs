//! `/v1/mtplx/settings`: the live defaults, under MTPLX's names.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::Uri;
use riffle_chat::Effort;
use serde_json::{Map, Value, json};

use super::change;
use super::policies::policies;
use crate::body::receive_object;
use crate::defaults::{LiveDefaults, MAX_TOKENS, PARAMETERS, Parameter};
use crate::error::Result;
use crate::model_handle::ModelHandle;
use crate::routes::model_in_query;
use crate::state::ServerState;

pub async fn settings(State(server): State<Arc<ServerState>>, uri: Uri) -> Json<Value> {
    let models = models_named(&server, model_in_query(&uri));
    Json(describe(&server, &models).into())
}

pub async fn change_settings(
    State(server): State<Arc<ServerState>>,
    uri: Uri,
    body: Body,
) -> Result<Json<Value>> {
    let changes = receive_object(&server, body).await?;
    let name = model_in_query(&uri).or_else(|| Some(changes.get("model")?.as_str()?.to_owned()));
    let models = models_named(&server, name);
    change::check_keys(&changes, &describe(&server, &models))?;
    let report = change::apply(&mut server.live_defaults(), &changes, &models);
    let mut reply = describe(&server, &models);
    reply.insert("applied".into(), report.applied.into());
    reply.insert("adjusted".into(), report.adjusted.into());
    reply.insert("ignored".into(), report.ignored.into());
    Ok(Json(reply.into()))
}

/// MTPLX's name for a sampling parameter.
pub fn key_of(parameter: &Parameter) -> &'static str {
    if parameter.name == MAX_TOKENS.name { "max_response_tokens" } else { parameter.name }
}

/// Every setting, with null for those that are not set.
pub fn to_json(live: &LiveDefaults) -> Map<String, Value> {
    let entry = |parameter| (key_of(parameter).to_owned(), live.sampling.get(parameter).clone());
    let mut all = Map::from_iter(PARAMETERS.iter().map(entry));
    let mode = live.thinks.map_or("auto", |thinks| if thinks { "on" } else { "off" });
    all.insert("reasoning".into(), mode.into());
    all.insert("enable_thinking".into(), live.thinks.into());
    all.insert("reasoning_effort".into(), live.effort.map(Effort::name).into());
    all.insert("depth".into(), Value::Null);
    all
}

/// The loaded models with that name, or all of them, in order of loading.
fn models_named(server: &ServerState, name: Option<String>) -> Vec<Arc<ModelHandle>> {
    let mut models = server.loaded_models();
    models.retain(|model| name.as_ref().is_none_or(|name| model.has_name(name)));
    models
}

fn describe(server: &ServerState, models: &[Arc<ModelHandle>]) -> Map<String, Value> {
    let mut all = to_json(&server.live_defaults());
    all.extend(policies(models.last().map(Arc::as_ref)));
    all.extend(
        [("applied", json!({})), ("adjusted", json!([])), ("ignored", json!([]))]
            .map(|(key, empty)| (key.into(), empty)),
    );
    all
}
