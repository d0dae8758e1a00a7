//! Loading and unloading take seconds, so each has a thread, apart from the server's workers.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use axum::http::StatusCode;

use super::{Pool, Room, State, Stay};
use crate::error::ApiError;
use crate::library::{Loaded, Order, lock};

/// How often to look for a model that has outlived its TTL, its engine or its files.
const PATROL: Duration = Duration::from_millis(200);
/// How long requests wait for a model whose files are being written.
const WRITING_PATIENCE: Duration = Duration::from_secs(60);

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
            let Some((number, is_quiet)) = state.next_to_load() else {
                let pause = if state.to_load.is_empty() { Duration::MAX } else { PATROL };
                state = self.changed.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner).0;
                continue;
            };
            let stay = state.stay(number);
            let (id, settings) = (stay.id.clone(), self.store.get(&stay.id));
            if stay.leases == 0 && !settings.is_pinned {
                // All who asked for it have gone.
                state.stays.remove(&number);
                continue;
            }
            let follows_a_change = state.changes.contains_key(&id);
            drop(state);
            let (order, room) = (
                Order { id: &id, settings: &settings, shared: &self.shared, follows_a_change },
                Room { pool: self, number },
            );
            let load = || {
                if is_quiet {
                    self.shelf.load(&order, &room)
                } else {
                    Err("its files are still being written, or a program has one open for writing".into())
                }
            };
            let outcome = catch_unwind(AssertUnwindSafe(load))
                .unwrap_or_else(|_| Err("the loader failed; the log says why".into()));

            state = lock(&self.state);
            state.errors.remove(&id);
            state.errors.extend(outcome.as_ref().err().map(|error| (id.clone(), error.clone())));
            let stay = state.stay(number);
            let outcome = match outcome {
                Ok(loaded) => {
                    self.store.get(&id).apply(&id, &loaded);
                    (stay.loaded, stay.last_used) = (Some(loaded), Instant::now());
                    state.end_change(number);
                    Ok(())
                }
                Err(error) => {
                    (stay.bytes, stay.is_leaving) = (0, true);
                    let message = format!("cannot load {id}: {error}");
                    tracing::warn!("{message}");
                    // A copy that has only paused may yet finish.
                    let status = if follows_a_change {
                        StatusCode::SERVICE_UNAVAILABLE
                    } else {
                        StatusCode::INTERNAL_SERVER_ERROR
                    };
                    Err(ApiError::new(status, "model_load_failed", message))
                }
            };
            state.stay(number).outcome.send_replace(Some(outcome));
            self.changed.notify_all();
        }
    }

    fn unload_all(&self) {
        let mut state = lock(&self.state);
        while !state.is_closed {
            state.notice_changes();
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
        stay.has_changed || is_idle && (stay.is_leaving || stay.has_died() || has_expired())
    }
}

impl State {
    /// Passes over a model whose files are being written, so that it holds up no other. Says whether they are quiet.
    fn next_to_load(&mut self) -> Option<(u64, bool)> {
        let (place, is_quiet) = self.to_load.iter().enumerate().find_map(|(place, number)| {
            let stay = &self.stays[number];
            let is_quiet = self.changes.get_mut(&stay.id).is_none_or(|files| files.is_quiet());
            (is_quiet || stay.last_used.elapsed() > WRITING_PATIENCE).then_some((place, is_quiet))
        })?;
        Some((self.to_load.remove(place)?, is_quiet))
    }
}

fn unload(Loaded { hosted, unload, .. }: Loaded) {
    unload(hosted);
}
