//! Loading and unloading take seconds, so each has a thread, apart from the server's workers.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use axum::http::StatusCode;

use super::{Pool, Room, Stay};
use crate::error::ApiError;
use crate::library::{Loaded, Order, lock};

/// How often to look for a model that has outlived its TTL or its engine.
const PATROL: Duration = Duration::from_millis(200);

impl Pool {
    /// Returns the thread to give to `close`.
    pub fn start(self: &Arc<Self>) -> io::Result<JoinHandle<()>> {
        let spawn = |name: &str, work: fn(&Self)| {
            let pool = Arc::clone(self);
            thread::Builder::new().name(name.into()).spawn(move || work(&pool))
        };
        spawn("riffle-load", Self::load_all)?;
        spawn("riffle-unload", Self::unload_all)
    }

    /// Unloads every model, leased or not. A load that is under way is not waited for.
    pub fn close(&self, unloader: JoinHandle<()>) {
        lock(&self.state).is_closed = true;
        self.changed.notify_all();
        drop(unloader.join());
        let loaded =
            Vec::from_iter(lock(&self.state).stays.values_mut().filter_map(|stay| stay.loaded.take()));
        loaded.into_iter().for_each(unload);
    }

    fn load_all(&self) {
        let mut state = lock(&self.state);
        while !state.is_closed {
            let Some(number) = state.to_load.pop_front() else {
                state = self.wait(state);
                continue;
            };
            let stay = state.stay(number);
            let (id, settings) = (stay.id.clone(), self.store.get(&stay.id));
            if stay.leases == 0 && !settings.is_pinned {
                // All who asked for it have gone.
                state.stays.remove(&number);
                continue;
            }
            drop(state);
            let (order, room) =
                (Order { id: &id, settings: &settings, shared: &self.shared }, Room { pool: self, number });
            let outcome = catch_unwind(AssertUnwindSafe(|| self.shelf.load(&order, &room)))
                .unwrap_or_else(|_| Err("the loader failed; the log says why".into()));

            state = lock(&self.state);
            state.errors.remove(&id);
            state.errors.extend(outcome.as_ref().err().map(|error| (id.clone(), error.clone())));
            let stay = state.stay(number);
            let outcome = match outcome {
                Ok(loaded) => {
                    self.store.get(&id).apply(&id, &loaded);
                    (stay.loaded, stay.last_used) = (Some(loaded), Instant::now());
                    Ok(())
                }
                Err(error) => {
                    (stay.bytes, stay.is_leaving) = (0, true);
                    let message = format!("cannot load {id}: {error}");
                    tracing::warn!("{message}");
                    Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "model_load_failed", message))
                }
            };
            stay.outcome.send_replace(Some(outcome));
            self.changed.notify_all();
        }
    }

    fn unload_all(&self) {
        let mut state = lock(&self.state);
        while !state.is_closed {
            let Some((&number, stay)) = state.stays.iter_mut().find(|(_, stay)| self.is_due(stay)) else {
                state = self.changed.wait_timeout(state, PATROL).unwrap_or_else(PoisonError::into_inner).0;
                continue;
            };
            stay.is_leaving = true;
            if let Some(loaded) = stay.loaded.take() {
                let id = stay.id.clone();
                drop(state);
                unload(loaded);
                tracing::info!("Unloaded {id}");
                state = lock(&self.state);
            }
            state.stays.remove(&number);
            self.changed.notify_all();
        }
    }

    fn is_due(&self, stay: &Stay) -> bool {
        let has_expired = || {
            let settings = self.store.get(&stay.id);
            !settings.is_pinned && settings.ttl().is_some_and(|ttl| stay.last_used.elapsed() >= ttl)
        };
        let is_idle = stay.leases == 0 && stay.outcome.borrow().is_some();
        is_idle && (stay.is_leaving || stay.has_died() || has_expired())
    }
}

fn unload(Loaded { hosted, unload, .. }: Loaded) {
    unload(hosted);
}
