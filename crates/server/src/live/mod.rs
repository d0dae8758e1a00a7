//! MTPLX's routes: default settings that every client shares, and what the models are doing now.

mod activity;
mod change;
mod monitor;
mod policies;
mod settings;
mod tracker;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};

use crate::hosted::Shared;
use crate::hosted::routes::unknown_method;
pub(crate) use activity::{Activity, alias};
pub(crate) use settings::Live;
pub(crate) use tracker::{PERIOD, Tracker};

/// The routes under `/v1/mtplx`, for all models together. It has no fallback and no access control.
pub fn router(shared: &Arc<Shared>) -> Router {
    Router::new()
        .route("/v1/mtplx/settings", get(settings::get).post(settings::post))
        .route("/v1/mtplx/snapshot", get(monitor::snapshot))
        .route("/v1/mtplx/metrics/stream", get(monitor::stream))
        .route("/v1/mtplx/cancel/{id}", post(monitor::cancel))
        .route("/v1/mtplx/app/capabilities", get(monitor::capabilities))
        .method_not_allowed_fallback(unknown_method)
        .with_state(Arc::clone(shared))
}
