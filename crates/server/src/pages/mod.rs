//! The chat page and the dashboard, whose files in `web/` are embedded in the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

use crate::routes::RouterState;

/// The pages run only their own scripts and reach only this server. Trusted Types make the browser
/// refuse `innerHTML` and its kin, so no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

struct File {
    route: &'static str,
    name: &'static str,
    text: &'static str,
}

macro_rules! file_at {
    ($route:expr, $name:literal) => {
        File { route: $route, name: $name, text: include_str!(concat!("../../web/", $name)) }
    };
}

macro_rules! assets {
    ($($name:literal,)*) => { &[$(file_at!(concat!("/assets/", $name), $name)),*] };
}

static PAGES: &[File] = &[file_at!("/", "chat/index.html"), file_at!("/dashboard", "dashboard/index.html")];

static ASSETS: &[File] = assets![
    "chat/attachments.js",
    "chat/composer.js",
    "chat/history.js",
    "chat/main.js",
    "chat/models.js",
    "chat/record.js",
    "chat/reply.js",
    "chat/session.js",
    "chat/settings.js",
    "chat/sidebar.js",
    "chat/style.css",
    "chat/transcript.js",
    "common/api.js",
    "common/copy.js",
    "common/dialog.js",
    "common/dom.js",
    "common/format.js",
    "common/icons.js",
    "common/key.js",
    "common/notice.js",
    "common/preferences.js",
    "common/style.css",
    "dashboard/activity.js",
    "dashboard/chart.js",
    "dashboard/library.js",
    "dashboard/main.js",
    "dashboard/memory.js",
    "dashboard/rows.js",
    "dashboard/style.css",
    "icon.svg",
    "markdown/blocks.js",
    "markdown/code.js",
    "markdown/inline.js",
    "markdown/style.css",
    "markdown/view.js",
];

fn files() -> impl Iterator<Item = &'static File> {
    PAGES.iter().chain(ASSETS)
}

/// Whether `path` is one of the pages' files.
pub fn is_page(path: &str) -> bool {
    files().any(|file| file.route == path)
}

pub fn router() -> Router<RouterState> {
    files().fold(Router::new(), |router, file| {
        let headers = [
            (header::CONTENT_TYPE, content_type(file.name)),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // After an upgrade, old scripts must not meet new ones.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(file.route, get((headers, file.text)))
    })
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}
