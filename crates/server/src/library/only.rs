//! The shelf of a server that was given one model. The model stays; only its memory comes and goes.

use std::sync::Arc;

use super::{Download, Listed, Loaded, Order, Room, Shelf};
use crate::hosted::{Hosted, Shared};

const NO_DOWNLOADS: &str = "this server has one model; start it without --model to download others";

#[derive(Clone)]
pub struct Only {
    pub id: String,
    pub aliases: Vec<String>,
    pub hosted: Hosted,
    pub size_bytes: u64,
    pub planned_bytes: u64,
    pub limit_bytes: u64,
}

impl Only {
    pub(super) fn loaded(&self, shared: &Arc<Shared>) -> Loaded {
        let stopping = shared.stopping.subscribe();
        let unload = move |hosted: Hosted| {
            if let Some(engine) = hosted.engine().filter(|engine| engine.is_running() && !*stopping.borrow())
            {
                // If it is busy, a request has already come that would load it again.
                engine.release_memory().ok();
            }
        };
        Loaded { hosted: self.hosted.clone(), aliases: self.aliases.clone(), unload: Box::new(unload) }
    }
}

impl Shelf for Only {
    fn scan(&self) -> Vec<Listed> {
        vec![Listed { id: self.id.clone(), size_bytes: self.size_bytes, external_engines: Vec::new() }]
    }

    fn load(&self, order: &Order, room: &Room) -> Result<Loaded, String> {
        room.claim(self.planned_bytes)?;
        Ok(self.loaded(order.shared))
    }

    fn download_obstacle(&self) -> Option<String> {
        Some(NO_DOWNLOADS.into())
    }

    fn download(&self, _: &str, _: &[String]) -> Result<Box<dyn Download>, String> {
        Err(NO_DOWNLOADS.into())
    }
}
