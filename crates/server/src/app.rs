//! What one model's routes share.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use riffle_chat::{Abilities, Chat};
use riffle_engine::Engine;

use crate::error::{ApiError, Result};
use crate::external::External;
use crate::hosted::{Defaults, Shared};
use crate::metrics::Latencies;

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

#[derive(Clone)]
pub struct Settings {
    /// With none, every request passes.
    pub api_key: Option<String>,
    /// Names besides loopback and the socket's own address. `*` is any.
    pub allowed_hosts: Vec<String>,
    /// Origins besides the server's own. `*` is any.
    pub allowed_origins: Vec<String>,
    pub max_request_bytes: usize,
    /// How long open requests may go on once the server is told to stop.
    pub drain_timeout: Duration,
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
            drain_timeout: Duration::ZERO,
            thinking_key_file: None,
        }
    }
}

pub struct App {
    pub shared: Arc<Shared>,
    pub backend: Backend,
    pub abilities: Abilities,
    pub latencies: Latencies,
    profile: Mutex<Profile>,
}

pub enum Backend {
    Own(Box<Served>),
    External(Box<External>),
}

/// What can change while a model runs.
pub struct Profile {
    pub name: String,
    pub aliases: Vec<String>,
    pub defaults: Defaults,
}

impl App {
    pub fn new(shared: Arc<Shared>, backend: Backend, name: String, aliases: Vec<String>) -> Self {
        let abilities = match &backend {
            Backend::Own(served) => served.chat.abilities(),
            Backend::External(engine) => engine.facts.abilities.clone(),
        };
        let profile = Mutex::new(Profile { name, aliases, defaults: Defaults::default() });
        Self { shared, backend, abilities, latencies: Latencies::default(), profile }
    }

    /// For work on tokens, which is refused where the model runs in another program.
    pub fn served(&self) -> Result<&Served> {
        self.served_for("token_routes")
    }

    /// `feature` is one that no external engine has.
    pub fn served_for(&self, feature: &str) -> Result<&Served> {
        match &self.backend {
            Backend::Own(served) => Ok(served),
            Backend::External(engine) => {
                Err(engine.refusal(feature).unwrap_or_else(|| ApiError::internal(feature)))
            }
        }
    }

    pub fn external(&self) -> Option<&External> {
        match &self.backend {
            Backend::Own(_) => None,
            Backend::External(engine) => Some(engine),
        }
    }

    pub fn max_context(&self) -> usize {
        match &self.backend {
            Backend::Own(served) => served.engine.max_context(),
            Backend::External(engine) => engine.facts.context,
        }
    }

    pub fn request_timeout(&self) -> Option<Duration> {
        self.served().ok()?.engine.request_timeout()
    }

    pub fn has_vision(&self) -> bool {
        match &self.backend {
            Backend::Own(served) => served.chat.has_vision(),
            Backend::External(engine) => engine.facts.has_vision,
        }
    }

    pub fn is_running(&self) -> bool {
        match &self.backend {
            Backend::Own(served) => served.engine.is_running(),
            Backend::External(engine) => engine.is_running(),
        }
    }

    pub fn profile(&self) -> MutexGuard<'_, Profile> {
        self.profile.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn name(&self) -> String {
        self.profile().name.clone()
    }

    /// Its name, and then its aliases.
    pub fn names(&self) -> Vec<String> {
        let Profile { name, aliases, .. } = &*self.profile();
        std::iter::once(name).chain(aliases.iter().filter(|&alias| alias != name)).cloned().collect()
    }
}

pub fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
