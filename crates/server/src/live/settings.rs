//! The defaults that all clients share, and their route.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::Uri;
use riffle_chat::Effort;
use serde_json::{Map, Value, json};

use super::change::{self, NUMBERS};
use super::policies::policies;
use crate::app::App;
use crate::body::{Fields, receive_object};
use crate::error::Result;
use crate::hosted::Shared;
use crate::library::named_in;

#[derive(Clone, Default)]
pub struct Live {
    /// Those that are set, under their settings' names.
    pub(super) numbers: Map<String, Value>,
    /// `None` is `auto`.
    pub thinks: Option<bool>,
    pub effort: Option<Effort>,
}

impl Live {
    /// Gives a request the numbers that it leaves out.
    pub fn fill(&self, fields: &mut Fields) {
        for (key, value) in &self.numbers {
            fields.fill(if key == change::MAX_TOKENS { "max_tokens" } else { key }, value.clone());
        }
    }

    pub(super) fn json(&self) -> Map<String, Value> {
        let number = |key: &str| (key.to_owned(), self.numbers.get(key).cloned().unwrap_or_default());
        let mut all = Map::from_iter(NUMBERS.iter().map(|range| number(range.key)));
        let mode = self.thinks.map_or("auto", |thinks| if thinks { "on" } else { "off" });
        all.insert("reasoning".into(), mode.into());
        all.insert("enable_thinking".into(), self.thinks.into());
        all.insert("reasoning_effort".into(), self.effort.map(Effort::name).into());
        all.insert("depth".into(), Value::Null);
        all
    }
}

pub async fn get(State(shared): State<Arc<Shared>>, uri: Uri) -> Json<Value> {
    let models = subjects(&shared, named_in(&uri));
    Json(describe(&shared, &models).into())
}

pub async fn post(State(shared): State<Arc<Shared>>, uri: Uri, body: Body) -> Result<Json<Value>> {
    let asked = receive_object(&shared, body).await?;
    let name = named_in(&uri).or_else(|| Some(asked.get("model")?.as_str()?.to_owned()));
    let models = subjects(&shared, name);
    change::check_keys(&asked, &describe(&shared, &models))?;
    let report = change::apply(&mut shared.live(), &asked, &models);
    let mut reply = describe(&shared, &models);
    reply.insert("applied".into(), report.applied.into());
    reply.insert("adjusted".into(), report.adjusted.into());
    reply.insert("ignored".into(), report.ignored.into());
    Ok(Json(reply.into()))
}

/// The loaded models that a call is about, the newest last.
fn subjects(shared: &Shared, name: Option<String>) -> Vec<Arc<App>> {
    let mut models = shared.loaded();
    models.retain(|app| name.as_ref().is_none_or(|name| app.names().contains(name)));
    models
}

fn describe(shared: &Shared, models: &[Arc<App>]) -> Map<String, Value> {
    let mut all = shared.live().json();
    all.extend(policies(models.last().map(Arc::as_ref)));
    all.extend(
        [("applied", json!({})), ("adjusted", json!([])), ("ignored", json!([]))]
            .map(|(key, empty)| (key.into(), empty)),
    );
    all
}
