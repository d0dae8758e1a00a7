//! The routes that show the activity, and the one that cancels a request.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval};

use super::REPORT_PERIOD;
use super::change::FIXED_AT_START;
use super::settings::to_json;
use crate::defaults::LiveDefaults;
use crate::dialect::Frame;
use crate::error::{ApiError, Result};
use crate::generate::event_stream;
use crate::routes::{PathId, path_id};
use crate::state::ServerState;

/// Each stream holds a connection for as long as its client likes.
const MAX_STREAMS: usize = 32;

pub async fn snapshot(State(server): State<Arc<ServerState>>) -> Json<Value> {
    Json(server.activity.snapshot())
}

pub async fn metrics_stream(State(server): State<Arc<ServerState>>) -> Result<Response> {
    if server.activity.events.receiver_count() >= MAX_STREAMS {
        let message = format!("{MAX_STREAMS} clients are watching the metrics already: close one");
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "frontend_overloaded", message));
    }
    let mut ticks = interval(REPORT_PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let start = (server.activity.events.subscribe(), server.draining.subscribe(), ticks, server);
    Ok(event_stream(futures_util::stream::unfold(
        start,
        |(mut events, mut draining, mut ticks, server)| async {
            let event = tokio::select! {
                biased;
                _ = draining.wait_for(|&draining| draining) => return None,
                _ = ticks.tick() => None,
                event = events.recv() => event.ok(),
            };
            let event = event.unwrap_or_else(|| server.activity.snapshot());
            Some((Frame::Named(event), (events, draining, ticks, server)))
        },
    )))
}

pub async fn cancel(State(server): State<Arc<ServerState>>, id: PathId) -> Result<Json<Value>> {
    let id = path_id(id)?;
    if !server.activity.cancel(&id) {
        let message = format!("no request {id:?} is running or waiting");
        return Err(ApiError::new(StatusCode::NOT_FOUND, "request_not_found", message));
    }
    Ok(Json(json!({ "ok": true, "id": id, "cancelled": true })))
}

pub async fn capabilities() -> Json<Value> {
    let settings = to_json(&LiveDefaults::default());
    Json(json!({
        "name": "riffle",
        "version": env!("CARGO_PKG_VERSION"),
        "endpoints": {
            "settings": "/v1/mtplx/settings",
            "snapshot": "/v1/mtplx/snapshot",
            "metrics_stream": "/v1/mtplx/metrics/stream",
            "cancel": "/v1/mtplx/cancel/{id}",
        },
        "mutable_settings": Vec::from_iter(settings.keys().filter(|&key| key != "depth")),
        "restart_required_settings": FIXED_AT_START.map(|(key, _)| key),
        "events": ["snapshot", "prefill", "progress", "completed", "new_max_tps"],
        "snapshot_interval_ms": REPORT_PERIOD.as_millis() as u64,
        "features": { "live_settings": true, "metrics_stream": true, "cancel": true, "thermal": false },
    }))
}
