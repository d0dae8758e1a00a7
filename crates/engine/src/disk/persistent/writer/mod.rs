//! The thread that writes, touches and evicts.

mod append;
mod maintenance;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use append::blobs_per_segment;

use super::directory_lock::{DirectoryLock, Usage};
use super::shared::SharedIndex;
use super::volume::{self, Volume};
use super::{DiskSettings, Key, folder};
use crate::disk::space::{KEPT_FREE, too_full};

/// How often an idle writer looks for what other processes have done.
const RESCAN_INTERVAL: Duration = Duration::from_secs(1);
/// Eviction frees this fraction of the limit beyond the need, since it has to list the directory.
const SLACK: u64 = 16;

pub struct Writer {
    shared: Arc<SharedIndex>,
    directory: PathBuf,
    volume: Box<dyn Volume>,
    limit: u64,
    /// The recorded usage when the set of stored keys was last known to be right.
    known: Option<Usage>,
    next_scan: Instant,
}

impl Writer {
    pub fn open(settings: &DiskSettings, volume: Box<dyn Volume>) -> io::Result<Self> {
        let directory = settings.directory.clone();
        let mut lock = DirectoryLock::lock(&directory)?;
        let own = directory.join(hex::encode(settings.namespace));
        let shared = Arc::new(SharedIndex::new(own, settings.namespace));
        let mut writer = Self { shared, directory, volume, limit: 0, known: None, next_scan: Instant::now() };
        folder::create_private(&writer.shared.folder)?;

        let free = writer.volume.free_bytes(&writer.directory)?;
        let mut limit = 0;
        writer.scan(&mut lock, |cached| {
            limit = settings.max_bytes.unwrap_or_else(|| volume::auto_limit(free, cached));
            if limit == 0 { cached } else { limit }
        })?;
        if limit == 0 {
            return Err(too_full(KEPT_FREE));
        }
        writer.limit = limit;
        writer.shared.lock().stats.limit = limit;
        Ok(writer)
    }

    pub fn shared(&self) -> Arc<SharedIndex> {
        Arc::clone(&self.shared)
    }

    pub fn run(mut self) {
        let shared = self.shared();
        loop {
            let mut state =
                shared.wait_while(RESCAN_INTERVAL, |state| !state.has_work() && !state.needs_maintenance());
            if state.closed {
                return;
            }
            state.busy = true;
            let next = state
                .write_order
                .pop_front()
                .map(|(key, after)| (key, after, Arc::clone(&state.queued[&key])));
            let touches = state.take_touches();
            drop(state);

            for (segment, time) in touches {
                // If this fails, the segment is only evicted early, or found to be missing.
                drop(folder::private().open(shared.path(&segment)).and_then(|file| file.set_modified(time)));
            }
            match next {
                Some((key, after, payload)) => self.store(key, after, payload),
                None => self.maintain(),
            }
            shared.change(|state| state.busy = false);
        }
    }

    fn store(&mut self, key: Key, after: Option<Key>, payload: Arc<Vec<u8>>) {
        let outcome = self.write(&key, after, &payload);
        if let Err(error) = &outcome {
            self.shared.report("cannot write; what does not reach the disk will be computed again", error);
        }
        let length = payload.len();
        drop(payload);
        let mut state = self.shared.lock();
        state.queued.remove(&key);
        state.queued_bytes -= length;
        if let Ok((segment, bytes)) = outcome {
            state.segment_bytes.insert(*segment, bytes);
            state.stored.insert(key, segment);
            state.stats.writes += 1;
        }
    }

    /// Evicts until `size` more bytes fit, and returns the total that is left.
    fn make_room(&mut self, lock: &mut DirectoryLock, size: u64) -> io::Result<u64> {
        let free = self.volume.free_bytes(&self.directory)?;
        let limit = self.limit;
        let room = |cached| volume::room(free, cached).min(limit);
        if let Some(Usage { bytes: cached, .. }) = lock.usage
            && cached.saturating_add(size) <= room(cached)
        {
            return Ok(cached);
        }
        // Where even an empty cache would not make room, what is there is worth keeping.
        if lock.usage.is_some_and(|usage| room(usage.bytes) < size) {
            return Err(too_full(KEPT_FREE));
        }
        let mut allowed = None;
        let cached = self.scan(lock, |cached| {
            allowed = room(cached).checked_sub(size);
            let exceeded = allowed.filter(|&allowed| cached > allowed);
            exceeded.map_or(cached, |allowed| allowed.saturating_sub(room(cached) / SLACK))
        })?;
        if cached > allowed.ok_or_else(|| too_full(KEPT_FREE))? {
            return Err(io::Error::other("old blocks cannot be deleted"));
        }
        Ok(cached)
    }

    fn record_usage(&mut self, lock: &mut DirectoryLock, bytes: u64) -> io::Result<()> {
        let was_known = lock.usage == self.known;
        self.known = Some(lock.record_usage(bytes)?).filter(|_| was_known);
        self.shared.lock().stats.bytes = bytes;
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.change(|state| {
            (state.closed, state.queued_bytes) = (true, 0);
            state.queued.clear();
            state.write_order.clear();
        });
    }
}
