//! The loader of a server that was started with one model. Unloading only releases the engine's memory, and
//! the model is replaced only when one of its files changes.

use std::sync::{Arc, Mutex};

use super::{Download, DownloadRequest, ListedModel, LoadRequest, MemoryReservation, ModelLoader};
use crate::generator::LocalGenerator;
use crate::lock;
use crate::model_handle::{ModelHandle, ModelNames};
use crate::state::ServerState;

const NO_DOWNLOADS: &str = "this server has one model; start it without --model to download others";

/// Clones share the model.
#[derive(Clone)]
pub struct SingleModel {
    pub(crate) names: ModelNames,
    pub(super) limit_bytes: u64,
    current: Arc<Mutex<Current>>,
    reload: Option<Arc<dyn Fn() -> Result<SizedGenerator, String> + Send + Sync>>,
}

/// A generator with the sizes that the library reports for it.
pub struct SizedGenerator {
    pub generator: LocalGenerator,
    /// Of the model's files.
    pub size_bytes: u64,
    /// The peak of its memory plan.
    pub planned_bytes: u64,
}

/// The last load that succeeded.
struct Current {
    model: Arc<ModelHandle>,
    size_bytes: u64,
    planned_bytes: u64,
}

impl Current {
    fn new(server: &Arc<ServerState>, names: &ModelNames, sized: SizedGenerator) -> Self {
        let SizedGenerator { generator, size_bytes, planned_bytes } = sized;
        Self { model: ModelHandle::local(server, names.clone(), generator), size_bytes, planned_bytes }
    }
}

impl SingleModel {
    pub fn new(server: &Arc<ServerState>, names: ModelNames, sized: SizedGenerator) -> Self {
        let limit_bytes = sized.generator.memory_limit;
        let current = Arc::new(Mutex::new(Current::new(server, &names, sized)));
        Self { names, limit_bytes, current, reload: None }
    }

    /// `reload` reads the model again after its files have changed.
    pub fn reloading(
        self,
        reload: impl Fn() -> Result<SizedGenerator, String> + Send + Sync + 'static,
    ) -> Self {
        Self { reload: Some(Arc::new(reload)), ..self }
    }

    pub fn model(&self) -> Arc<ModelHandle> {
        Arc::clone(&lock(&self.current).model)
    }

    /// Whether the engine has stopped for a reason that a reload would not fix.
    pub fn has_given_up(&self) -> bool {
        // Under the lock, or the model could be replaced between the two checks.
        let Current { model, .. } = &*lock(&self.current);
        !model.generator.is_running() && model.changed_file().is_none()
    }

    pub(super) fn planned_bytes(&self) -> u64 {
        lock(&self.current).planned_bytes
    }
}

impl ModelLoader for SingleModel {
    fn scan(&self) -> Vec<ListedModel> {
        let size_bytes = lock(&self.current).size_bytes;
        vec![ListedModel { id: self.names.id.clone(), size_bytes, ..ListedModel::default() }]
    }

    fn load(&self, request: &LoadRequest, memory: &MemoryReservation) -> Result<Arc<ModelHandle>, String> {
        let is_outdated = request.follows_a_change || self.model().changed_file().is_some();
        if let Some(reload) = self.reload.as_ref().filter(|_| is_outdated) {
            // Reserving everything waits until the old model has been unloaded.
            memory.reserve(self.limit_bytes)?;
            let new = Current::new(request.server, &self.names, reload()?);
            let old = std::mem::replace(&mut *lock(&self.current), new);
            old.model.shut_down();
        }
        memory.reserve(self.planned_bytes().min(self.limit_bytes))?;
        Ok(self.model())
    }

    fn unload(&self, model: Arc<ModelHandle>) {
        if model.changed_file().is_some() {
            model.shut_down();
        } else if let Some(engine) = model.engine()
            && engine.is_running()
            && !*model.server.stopping.borrow()
        {
            // A busy engine refuses, and then a request has already come that would load the model again.
            engine.release_memory().ok();
        }
    }

    fn download_obstacle(&self) -> Option<String> {
        Some(NO_DOWNLOADS.into())
    }

    fn download(&self, _: DownloadRequest) -> Result<Box<dyn Download>, String> {
        Err(NO_DOWNLOADS.into())
    }
}
