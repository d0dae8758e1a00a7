//! The models that are in memory or on their way there, and the requests that hold them.
//!
//! A request takes its `Lease` on arrival, before its model has loaded, so a model serves all who waited for
//! it before it can be sent away. One that is leaving gives no more leases: later requests queue for its next
//! `Stay`, and so no busy model keeps another out.

mod changes;
mod room;
mod threads;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use axum::http::StatusCode;
use changes::Watch;
pub use room::{Room, Space};
use tokio::sync::watch;

use super::store::Store;
use super::{Loaded, Shelf, lock};
use crate::error::{ApiError, Result};
use crate::hosted::{Hosted, Shared};
use crate::memory::resident;

pub struct Pool {
    pub shelf: Box<dyn Shelf>,
    pub store: Store,
    pub shared: Arc<Shared>,
    pub limit: u64,
    /// How many requests may wait for one model to load.
    queue_size: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// By number, which is the order of arrival.
    stays: BTreeMap<u64, Stay>,
    next_number: u64,
    to_load: VecDeque<u64>,
    /// The process without a model.
    base: u64,
    /// Why each model's last load failed.
    errors: BTreeMap<String, String>,
    /// The files of each model that has changed, until it is loaded again.
    changes: BTreeMap<String, Watch>,
    is_closed: bool,
}

/// From the first request for a model until its memory is free again.
struct Stay {
    id: String,
    /// How the load ended. It closes with the stay.
    outcome: watch::Sender<Option<Result<()>>>,
    loaded: Option<Loaded>,
    /// Files that the model had before a change, and this load did without.
    left_out: Option<Watch>,
    leases: usize,
    last_used: Instant,
    bytes: u64,
    holds_card: bool,
    is_leaving: bool,
    /// One of its files has. It can answer nobody, so it leaves without waiting for its leases.
    has_changed: bool,
}

/// Keeps a model in memory, unless its files change.
pub struct Lease {
    pool: Arc<Pool>,
    number: u64,
}

#[derive(Default)]
pub struct Presence {
    pub hosted: Option<Hosted>,
    pub is_loading: bool,
    pub bytes: u64,
    pub requests: usize,
    pub error: Option<String>,
}

impl Pool {
    pub fn new(
        shelf: Box<dyn Shelf>,
        store: Store,
        shared: Arc<Shared>,
        limit: u64,
        queue_size: usize,
    ) -> Self {
        Self { shelf, store, shared, limit, queue_size, state: Mutex::default(), changed: Condvar::new() }
    }

    /// Has the model loaded if it is not.
    pub fn lease(self: &Arc<Self>, id: &str) -> Result<Lease> {
        let mut state = lock(&self.state);
        state.notice_changes();
        let number = state.open_stay(id).unwrap_or_else(|| state.enqueue(id));
        let stay = state.stay(number);
        if stay.loaded.is_none() && stay.leases >= self.queue_size {
            let message = format!(
                "too many requests are waiting for {id} to load: try again, or start the server with a larger --queue-size"
            );
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "frontend_overloaded", message));
        }
        stay.leases += 1;
        self.changed.notify_all();
        Ok(Lease { pool: Arc::clone(self), number })
    }

    /// Has the model loaded with nobody waiting for it.
    pub fn preload(&self, id: &str) {
        lock(&self.state).enqueue(id);
        self.changed.notify_all();
    }

    /// Takes in a model that was loaded before there was a pool.
    pub fn admit(&self, id: &str, loaded: Loaded, bytes: u64) {
        let mut state = lock(&self.state);
        let number = state.enqueue(id);
        state.to_load.pop_back();
        let stay = state.stay(number);
        (stay.loaded, stay.bytes) = (Some(loaded), bytes);
        stay.outcome.send_replace(Some(Ok(())));
    }

    /// The model leaves when its requests have ended, which is when the future completes.
    pub fn dismiss(&self, id: &str) -> impl Future<Output = ()> + use<> {
        let mut watchers = Vec::new();
        for stay in lock(&self.state).stays.values_mut().filter(|stay| stay.id == id) {
            stay.is_leaving = true;
            watchers.push(stay.outcome.subscribe());
        }
        self.changed.notify_all();
        async {
            for mut watcher in watchers {
                while watcher.changed().await.is_ok() {}
            }
        }
    }

    /// Gives a loaded model its present defaults.
    pub fn refresh(&self, id: &str) {
        let state = lock(&self.state);
        for loaded in
            state.stays.values().filter(|stay| stay.id == id).filter_map(|stay| stay.loaded.as_ref())
        {
            self.store.get(id).apply(id, loaded);
        }
    }

    pub fn presence(&self, id: &str) -> Presence {
        let state = lock(&self.state);
        let mut presence = Presence { error: state.errors.get(id).cloned(), ..Presence::default() };
        for stay in state.stays.values().filter(|stay| stay.id == id) {
            presence.hosted = stay.hosted().or(presence.hosted);
            presence.is_loading |= stay.outcome.borrow().is_none();
            presence.bytes += stay.bytes;
            presence.requests += stay.leases;
        }
        presence
    }

    /// Those that are loaded or loading, or whose files are being written and may look like no model.
    pub fn ids(&self) -> Vec<String> {
        let State { stays, changes, .. } = &mut *lock(&self.state);
        let written = changes.iter_mut().filter_map(|(id, files)| (!files.is_quiet()).then_some(id));
        stays.values().map(|stay| &stay.id).chain(written).cloned().collect()
    }

    /// Only while no model is in memory.
    pub fn measure_base(&self) {
        lock(&self.state).base = resident().current_bytes;
    }

    pub fn used_bytes(&self) -> u64 {
        let state = lock(&self.state);
        state.base + state.stays.values().map(|stay| stay.bytes).sum::<u64>()
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        self.changed.wait(state).unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn stay(&mut self, number: u64) -> &mut Stay {
        self.stays.get_mut(&number).expect("a stay lasts while it is loading or open")
    }

    fn open_stay(&self, id: &str) -> Option<u64> {
        let is_open = |stay: &Stay| stay.id == id && !stay.is_leaving && !stay.has_died();
        self.stays.iter().find(|(_, stay)| is_open(stay)).map(|(&number, _)| number)
    }

    fn enqueue(&mut self, id: &str) -> u64 {
        let stay = Stay {
            id: id.to_owned(),
            outcome: watch::Sender::new(None),
            loaded: None,
            left_out: None,
            leases: 0,
            last_used: Instant::now(),
            bytes: 0,
            holds_card: false,
            is_leaving: false,
            has_changed: false,
        };
        self.next_number += 1;
        self.stays.insert(self.next_number, stay);
        self.to_load.push_back(self.next_number);
        self.next_number
    }
}

impl Stay {
    fn hosted(&self) -> Option<Hosted> {
        self.loaded.as_ref().map(|loaded| loaded.hosted.clone())
    }

    fn has_died(&self) -> bool {
        self.loaded.as_ref().is_some_and(|loaded| !loaded.hosted.is_running())
    }
}

impl Lease {
    /// Waits for the model to load.
    pub async fn hosted(&self) -> Result<Hosted> {
        let mut outcome = self.with_stay(|stay| stay.outcome.subscribe())?;
        let mut stopping = self.pool.shared.stopping.subscribe();
        let ended = tokio::select! {
            biased;
            ended = outcome.wait_for(Option::is_some) => ended.ok().and_then(|outcome| outcome.clone()),
            _ = stopping.wait_for(|&is_stopping| is_stopping) => Some(Err(ApiError::shutting_down())),
        };
        ended.unwrap_or(Ok(()))?;
        self.with_stay(Stay::hosted)?.ok_or_else(ApiError::shutting_down)
    }

    fn with_stay<T>(&self, read: impl FnOnce(&Stay) -> T) -> Result<T> {
        let state = lock(&self.pool.state);
        let stay = state.stays.get(&self.number).filter(|stay| !stay.has_changed);
        stay.map(read).ok_or_else(|| ApiError::model_changed("one of the model's files has changed"))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = lock(&self.pool.state);
        let Some(stay) = state.stays.get_mut(&self.number) else { return };
        (stay.leases, stay.last_used) = (stay.leases - 1, Instant::now());
        self.pool.changed.notify_all();
    }
}
