//! What outlasts any one model.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use tokio::sync::{Notify, watch};

use crate::app::{App, Settings, unix_time};
use crate::dialect::responses::store::Store;
use crate::live::{Activity, Live};
use crate::seal::Seal;
use crate::workers::Workers;

pub struct Shared {
    pub settings: Settings,
    /// In seconds since 1970.
    pub started: u64,
    /// Turns true when the server takes no more requests.
    pub(crate) draining: watch::Sender<bool>,
    /// Turns true when it waits no longer for those that are open, which ends them.
    pub stopping: watch::Sender<bool>,
    /// Of the bodies that are being read, and what open requests keep of theirs.
    pub(crate) request_bytes: Arc<AtomicUsize>,
    pub(crate) room_is_short: Notify,
    pub(crate) workers: Workers,
    pub(crate) responses: Store,
    pub(crate) activity: Activity,
    live: Mutex<Live>,
    models: Mutex<Vec<Weak<App>>>,
    seal: OnceLock<Seal>,
}

impl Shared {
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            settings,
            started: unix_time(),
            draining: watch::Sender::new(false),
            stopping: watch::Sender::new(false),
            request_bytes: Arc::default(),
            room_is_short: Notify::new(),
            workers: Workers::default(),
            responses: Store::default(),
            activity: Activity::default(),
            live: Mutex::default(),
            models: Mutex::default(),
            seal: OnceLock::new(),
        })
    }

    /// What `/v1/mtplx/snapshot` gives.
    pub fn snapshot(&self) -> serde_json::Value {
        self.activity.snapshot()
    }

    pub(crate) fn live(&self) -> MutexGuard<'_, Live> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn enrol(&self, app: &Arc<App>) {
        let mut models = self.models.lock().unwrap_or_else(PoisonError::into_inner);
        models.retain(|model| model.strong_count() > 0);
        models.push(Arc::downgrade(app));
    }

    /// The newest last.
    pub(crate) fn loaded(&self) -> Vec<Arc<App>> {
        let models = self.models.lock().unwrap_or_else(PoisonError::into_inner);
        models.iter().filter_map(Weak::upgrade).filter(|app| app.is_running()).collect()
    }

    /// May read a file, so it is for worker threads.
    pub(crate) fn seal(&self) -> &Seal {
        self.seal.get_or_init(|| Seal::new(self.settings.thinking_key_file.as_deref()))
    }
}
