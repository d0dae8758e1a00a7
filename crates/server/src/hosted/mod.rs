//! One loaded model with its routes, and what all the models of a server share.

mod defaults;
pub(crate) mod routes;
mod shared;

use std::path::Path;
use std::sync::Arc;

use axum::Router;
use riffle_engine::Engine;
use serde_json::Value;

use crate::app::{App, Backend, Served};
use crate::external::{External, Launch, StartError};
use crate::info;
pub use defaults::Defaults;
pub use routes::stored_responses;
pub use shared::Shared;

/// Clones are the same model.
#[derive(Clone)]
pub struct Hosted {
    app: Arc<App>,
    router: Router,
}

impl Hosted {
    pub fn new(shared: &Arc<Shared>, served: Served) -> Self {
        let (name, aliases) = (served.name.clone(), served.aliases.clone());
        Self::of(App::new(Arc::clone(shared), Backend::Own(Box::new(served)), name, aliases))
    }

    fn of(app: App) -> Self {
        let app = Arc::new(app);
        app.shared.enrol(&app);
        Self { router: routes::router(Arc::clone(&app)), app }
    }

    /// Starts another program to run the model, and blocks until it is ready. If it dies later it is
    /// started again, so the model stays loaded.
    pub fn external(shared: &Arc<Shared>, launch: Launch) -> Result<Self, StartError> {
        let name = launch.name.clone();
        let engine = External::start(launch, shared.stopping.subscribe())?;
        Ok(Self::of(App::new(Arc::clone(shared), Backend::External(Box::new(engine)), name, Vec::new())))
    }

    /// Every route of a server of this one model but `/v1/mtplx`, with a 404 for the rest. It has no
    /// access control, and its errors still need `reshape_errors` around them.
    pub fn router(&self) -> Router {
        self.router.clone()
    }

    /// For requests that come after.
    pub fn set_defaults(&self, defaults: Defaults) {
        self.app.profile().defaults = defaults;
    }

    /// Replies carry `name`, unless their request asked for one of the aliases.
    pub fn set_names(&self, name: String, aliases: Vec<String>) {
        let mut profile = self.app.profile();
        (profile.name, profile.aliases) = (name, aliases);
    }

    /// What `/v1/models` says of it under `name`.
    pub fn entry(&self, name: &str) -> Value {
        info::entry(&self.app, name)
    }

    /// `None` for an external engine.
    pub fn engine(&self) -> Option<&Arc<Engine>> {
        self.app.served().ok().map(|served| &served.engine)
    }

    /// Says which of its files has changed, if one has. It then answers no more, and must be loaded anew.
    pub fn changed_file(&self) -> Option<String> {
        self.engine()?.files()?.check().err()
    }

    /// False once it has been shut down, or its engine has given up.
    pub fn is_running(&self) -> bool {
        self.app.is_running()
    }

    /// Fails the open requests, and blocks until the model's memory is free.
    pub fn shut_down(&self) {
        match &self.app.backend {
            Backend::Own(served) => served.engine.shut_down(),
            Backend::External(engine) => engine.shut_down(),
        }
    }
}

/// `owned_by` in `/v1/models`. oMLX, which starts riffle through a link named `splash`, checks it.
pub fn owner() -> &'static str {
    let is_splash = |program| Path::new(&program).file_stem().is_some_and(|name| name == "splash");
    if std::env::args_os().next().is_some_and(is_splash) { "splash" } else { "riffle" }
}
