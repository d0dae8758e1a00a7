//! MTPLX's routes: default settings that every client shares, and what the models are doing now.

use std::sync::Arc;

use axum::Router;

use crate::hosted::Shared;

/// The routes under `/v1/mtplx`, for all models together. It has no fallback and no access control.
pub fn router(shared: &Arc<Shared>) -> Router {
    Router::new().with_state(Arc::clone(shared))
}
