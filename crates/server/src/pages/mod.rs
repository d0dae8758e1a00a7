//! The chat page and the dashboard, whose files in `web/` are embedded in the binary.

/// Whether `path` is one of the pages' files. They hold no secrets, and so need no API key.
pub fn is_page(path: &str) -> bool {
    matches!(path, "/" | "/dashboard")
}

pub fn router() -> axum::Router {
    axum::Router::new()
}
