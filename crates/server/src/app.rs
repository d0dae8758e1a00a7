//! What the routes share, and the table of them.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::http::{Method, StatusCode, Uri};
use axum::routing::{get, post};
use axum::{Router, middleware};
use riffle_chat::{Abilities, Chat};
use riffle_engine::Engine;
use tokio::sync::watch;

use crate::dialect::anthropic::{self, Messages};
use crate::dialect::chat::{self, ChatCompletions};
use crate::dialect::responses::{Responses, store};
use crate::dialect::{Completions, LlamaCompletion};
use crate::error::ApiError;
use crate::generate::generate;
use crate::metrics::{self, Latencies};
use crate::seal::Seal;
use crate::{access, info, memory, scoring, status, tokens};

/// The model behind the routes.
pub struct Served {
    pub name: String,
    /// More names to list it under.
    pub aliases: Vec<String>,
    pub chat: Chat,
    pub engine: Arc<Engine>,
    /// `cpu` or `gpu`.
    pub device: String,
    /// The bytes that the memory plan keeps the process within.
    pub memory_limit: u64,
}

impl Served {
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(self.aliases.iter().filter(|&alias| *alias != self.name))
    }
}

#[derive(Clone)]
pub struct Settings {
    /// With none, every request passes.
    pub api_key: Option<String>,
    /// Names besides loopback and the socket's own address. `*` is any.
    pub allowed_hosts: Vec<String>,
    /// Origins besides the server's own. `*` is any.
    pub allowed_origins: Vec<String>,
    pub max_request_bytes: usize,
    /// Keeps the key that hides thinking, so that sessions outlast a restart. Made when first needed.
    pub thinking_key_file: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            api_key: None,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            max_request_bytes: 128 << 20,
            thinking_key_file: None,
        }
    }
}

pub struct App {
    pub served: Served,
    pub settings: Settings,
    pub abilities: Abilities,
    /// In seconds since 1970.
    pub started: u64,
    /// Turns true when the server starts to shut down.
    pub stopping: watch::Sender<bool>,
    pub latencies: Latencies,
    pub responses: store::Store,
    seal: OnceLock<Seal>,
}

impl App {
    pub fn new(served: Served, settings: Settings) -> Self {
        let stopping = watch::Sender::new(false);
        Self {
            abilities: served.chat.abilities(),
            served,
            settings,
            started: unix_time(),
            stopping,
            latencies: Latencies::default(),
            responses: store::Store::default(),
            seal: OnceLock::new(),
        }
    }

    /// May read a file, so it is for worker threads.
    pub fn seal(&self) -> &Seal {
        self.seal.get_or_init(|| Seal::new(self.settings.thinking_key_file.as_deref()))
    }
}

pub fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(generate::<ChatCompletions>))
        .route("/v1/completions", post(generate::<Completions>))
        .route("/v1/responses", post(generate::<Responses>))
        .route("/v1/responses/{id}", get(store::retrieve).delete(store::delete))
        .route("/v1/messages", post(generate::<Messages>))
        .route("/v1/messages/count_tokens", post(anthropic::count_tokens))
        .route("/v1/judgments", post(scoring::judgments))
        .route("/v1/systemone", post(scoring::system_one))
        .route("/apply-template", post(chat::apply_template))
        .route("/props", get(info::props))
        .route("/completion", post(generate::<LlamaCompletion>))
        .route("/tokenize", post(tokens::tokenize))
        .route("/detokenize", post(tokens::detokenize))
        .route("/v1/models", get(info::models))
        .route("/v1/models/{*id}", get(info::model))
        .route("/v1/memory/release", post(memory::release))
        .route("/status", get(status::status))
        .route("/metrics", get(metrics::metrics))
        .route("/health", get(info::health))
        .route("/ready", get(info::ready))
        .fallback(unknown_route)
        .method_not_allowed_fallback(unknown_method)
        .layer(middleware::from_fn_with_state(Arc::clone(&app), access::guard))
        .layer(middleware::from_fn(anthropic::reshape_errors))
        .with_state(app)
}

async fn unknown_route(uri: Uri) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "not_found", format!("there is no route {}", uri.path()))
}

async fn unknown_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
}

pub fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
