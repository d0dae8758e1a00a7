//! The routes that show the activity, and the one that cancels a request.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval};

use super::change::FIXED_AT_START;
use super::{Live, PERIOD};
use crate::dialect::Frame;
use crate::error::{ApiError, Result};
use crate::generate::event_stream;
use crate::hosted::Shared;

/// Each holds a connection for as long as its client likes.
const MAX_STREAMS: usize = 32;

pub async fn snapshot(State(shared): State<Arc<Shared>>) -> Json<Value> {
    Json(shared.activity.snapshot())
}

pub async fn stream(State(shared): State<Arc<Shared>>) -> Result<Response> {
    if shared.activity.events.receiver_count() >= MAX_STREAMS {
        let message = format!("{MAX_STREAMS} clients are watching the metrics already: close one");
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "frontend_overloaded", message));
    }
    let mut ticks = interval(PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let start = (shared.activity.events.subscribe(), shared.draining.subscribe(), ticks, shared);
    Ok(event_stream(futures_util::stream::unfold(
        start,
        |(mut events, mut draining, mut ticks, shared)| async {
            let event = tokio::select! {
                biased;
                _ = draining.wait_for(|&draining| draining) => return None,
                _ = ticks.tick() => None,
                event = events.recv() => event.ok(),
            };
            let event = event.unwrap_or_else(|| shared.activity.snapshot());
            Some((Frame::Named(event), (events, draining, ticks, shared)))
        },
    )))
}

pub async fn cancel(
    State(shared): State<Arc<Shared>>,
    id: std::result::Result<Path<String>, PathRejection>,
) -> Result<Json<Value>> {
    let Path(id) = id.map_err(|rejection| ApiError::invalid("id", rejection))?;
    if !shared.activity.cancel(&id) {
        let message = format!("no request {id:?} is running or waiting");
        return Err(ApiError::new(StatusCode::NOT_FOUND, "request_not_found", message));
    }
    Ok(Json(json!({ "ok": true, "id": id, "cancelled": true })))
}

pub async fn capabilities() -> Json<Value> {
    let settings = Live::default().json();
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
        "snapshot_interval_ms": PERIOD.as_millis() as u64,
        "features": { "live_settings": true, "metrics_stream": true, "cancel": true, "thermal": false },
    }))
}
