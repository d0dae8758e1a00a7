//! To come.

pub fn router() -> axum::Router {
    axum::Router::new()
}
