//! What outlasts any one model.

use std::sync::{Arc, OnceLock};

use tokio::sync::watch;

use crate::app::{Settings, unix_time};
use crate::dialect::responses::store::Store;
use crate::seal::Seal;

pub struct Shared {
    pub settings: Settings,
    /// In seconds since 1970.
    pub started: u64,
    /// Turns true when the server starts to shut down, which ends every open request and stream.
    pub stopping: watch::Sender<bool>,
    pub(crate) responses: Store,
    seal: OnceLock<Seal>,
}

impl Shared {
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            settings,
            started: unix_time(),
            stopping: watch::Sender::new(false),
            responses: Store::default(),
            seal: OnceLock::new(),
        })
    }

    /// May read a file, so it is for worker threads.
    pub(crate) fn seal(&self) -> &Seal {
        self.seal.get_or_init(|| Seal::new(self.settings.thinking_key_file.as_deref()))
    }
}
