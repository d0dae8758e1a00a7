//! The shelf of a server that was given one model. The model stays, and only its memory comes and goes, until
//! one of its files changes.

use std::sync::{Arc, Mutex};

use super::{Download, DownloadRequest, Listed, Loaded, Order, Room, Shelf, lock};
use crate::Served;
use crate::hosted::{Hosted, Shared};

const NO_DOWNLOADS: &str = "this server has one model; start it without --model to download others";

/// Clones are the same shelf.
#[derive(Clone)]
pub struct Only {
    pub(super) id: String,
    pub(super) aliases: Vec<String>,
    pub(super) limit_bytes: u64,
    latest: Arc<Mutex<Latest>>,
    reload: Option<Arc<dyn Fn() -> Result<OnlyModel, String> + Send + Sync>>,
}

pub struct OnlyModel {
    pub served: Served,
    pub size_bytes: u64,
    pub planned_bytes: u64,
}

/// The last load that succeeded.
struct Latest {
    hosted: Hosted,
    size_bytes: u64,
    planned_bytes: u64,
}

impl Latest {
    fn new(shared: &Arc<Shared>, OnlyModel { served, size_bytes, planned_bytes }: OnlyModel) -> Self {
        Self { hosted: Hosted::new(shared, served), size_bytes, planned_bytes }
    }
}

impl Only {
    pub fn new(shared: &Arc<Shared>, model: OnlyModel) -> Self {
        let Served { name, aliases, memory_limit, .. } = &model.served;
        let (id, aliases, limit_bytes) = (name.clone(), aliases.clone(), *memory_limit);
        Self {
            id,
            aliases,
            limit_bytes,
            latest: Arc::new(Mutex::new(Latest::new(shared, model))),
            reload: None,
        }
    }

    /// `reload` reads the model anew after its files have changed.
    pub fn reloading(self, reload: impl Fn() -> Result<OnlyModel, String> + Send + Sync + 'static) -> Self {
        Self { reload: Some(Arc::new(reload)), ..self }
    }

    pub fn hosted(&self) -> Hosted {
        lock(&self.latest).hosted.clone()
    }

    /// Whether the engine has stopped for a reason that no reload mends.
    pub fn has_given_up(&self) -> bool {
        // Under the lock, or the model could be replaced between the two questions.
        let Latest { hosted, .. } = &*lock(&self.latest);
        !hosted.is_running() && hosted.changed_file().is_none()
    }

    pub(super) fn planned_bytes(&self) -> u64 {
        lock(&self.latest).planned_bytes
    }

    pub(super) fn loaded(&self, shared: &Arc<Shared>) -> Loaded {
        let stopping = shared.stopping.subscribe();
        let unload = move |hosted: Hosted| {
            if hosted.changed_file().is_some() {
                hosted.shut_down();
            } else if let Some(engine) =
                hosted.engine().filter(|engine| engine.is_running() && !*stopping.borrow())
            {
                // If it is busy, a request has already come that would load it again.
                engine.release_memory().ok();
            }
        };
        Loaded { hosted: self.hosted(), aliases: self.aliases.clone(), unload: Box::new(unload) }
    }
}

impl Shelf for Only {
    fn scan(&self) -> Vec<Listed> {
        let size_bytes = lock(&self.latest).size_bytes;
        vec![Listed { id: self.id.clone(), size_bytes, ..Listed::default() }]
    }

    fn load(&self, order: &Order, room: &Room) -> Result<Loaded, String> {
        let is_outdated = order.follows_a_change || self.hosted().changed_file().is_some();
        if let Some(reload) = self.reload.as_ref().filter(|_| is_outdated) {
            // This waits until the old model has been unloaded.
            room.claim(self.limit_bytes)?;
            let new = Latest::new(order.shared, reload()?);
            let old = std::mem::replace(&mut *lock(&self.latest), new);
            old.hosted.shut_down();
        }
        room.claim(self.planned_bytes().min(self.limit_bytes))?;
        Ok(self.loaded(order.shared))
    }

    fn download_obstacle(&self) -> Option<String> {
        Some(NO_DOWNLOADS.into())
    }

    fn download(&self, _: DownloadRequest) -> Result<Box<dyn Download>, String> {
        Err(NO_DOWNLOADS.into())
    }
}
