//! The models that a server offers: their names and settings, which are in memory, and the routes to them.

mod admin;
mod dispatch;
mod downloads;
mod listing;
mod names;
mod only;
mod pool;
mod settings;
mod shelf;
mod store;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
pub(crate) use dispatch::named_in;
use downloads::Downloads;
pub use only::{Only, OnlyModel};
use pool::Pool;
pub use pool::{Room, Space};
pub use settings::ModelSettings;
pub use shelf::{Compatibility, Download, DownloadRequest, Listed, Loaded, Order, Shelf};
use store::Store;

use crate::error::{ApiError, Result};
use crate::hosted::Shared;

/// A dashboard lists the models more often than they change.
const SCAN_LIFE: Duration = Duration::from_secs(2);

pub struct Options {
    pub limit_bytes: u64,
    /// How many requests may wait for one model to load.
    pub queue_size: usize,
    pub settings_file: Option<PathBuf>,
}

pub struct Library {
    pool: Arc<Pool>,
    /// It answers to any name.
    only: Option<Only>,
    scan: Mutex<Scan>,
    downloads: Downloads,
    /// Held from checking a change of settings until it has taken effect.
    changing: Mutex<()>,
}

struct Scan {
    models: Vec<Listed>,
    began: Instant,
}

impl Library {
    pub fn new(shared: Arc<Shared>, shelf: Box<dyn Shelf>, options: Options) -> Self {
        let (scan, store) =
            (Scan { began: Instant::now(), models: shelf.scan() }, Store::open(options.settings_file));
        store.set_models(&scan.models);
        let pool = Pool::new(shelf, store, shared, options.limit_bytes, options.queue_size);
        Self {
            pool: Arc::new(pool),
            only: None,
            scan: Mutex::new(scan),
            downloads: Downloads::default(),
            changing: Mutex::new(()),
        }
    }

    pub fn of_one(shared: Arc<Shared>, only: Only) -> Self {
        let loaded = only.loaded(&shared);
        let options = Options { limit_bytes: only.limit_bytes, queue_size: usize::MAX, settings_file: None };
        let library = Self::new(shared, Box::new(only.clone()), options);
        library.pool.admit(&only.id, loaded, only.planned_bytes());
        Self { only: Some(only), ..library }
    }

    pub fn count(&self) -> usize {
        lock(&self.scan).models.len()
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.pool.shared
    }

    pub(crate) fn router(self: &Arc<Self>) -> Router {
        dispatch::router(self).merge(listing::router().merge(admin::router()).with_state(Arc::clone(self)))
    }

    /// Begins to load the pinned models. What it returns unloads them all.
    pub(crate) fn start(&self) -> io::Result<impl FnOnce()> {
        if self.only.is_none() {
            self.pool.measure_base();
        }
        let unloader = self.pool.start()?;
        let pinned = self.models().into_iter().filter(|model| self.pool.store.get(&model.id).is_pinned);
        pinned.for_each(|model| self.pool.preload(&model.id));
        Ok(|| self.pool.close(unloader))
    }

    fn models(&self) -> Vec<Listed> {
        lock(&self.scan).models.clone()
    }

    /// Reads folders, so it is not for the server's own thread.
    fn rescan(&self) {
        let (began, mut models) = (Instant::now(), self.pool.shelf.scan());
        let (present, mut scan) = (self.pool.ids(), lock(&self.scan));
        if began >= scan.began {
            // A model in memory outlasts its files.
            scan.models.retain(|old| present.contains(&old.id) && models.iter().all(|new| new.id != old.id));
            models.append(&mut scan.models);
            self.pool.store.set_models(&models);
            *scan = Scan { models, began };
        }
    }

    async fn rescan_if_older(self: &Arc<Self>, age: Duration) -> Result<()> {
        if self.only.is_some() || lock(&self.scan).began.elapsed() < age {
            return Ok(());
        }
        let library = Arc::clone(self);
        tokio::task::spawn_blocking(move || library.rescan()).await.map_err(ApiError::internal)
    }
}

/// No update of the library's is left half done by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
