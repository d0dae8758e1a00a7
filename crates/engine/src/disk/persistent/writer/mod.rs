//! The thread that writes, touches and evicts.

mod upkeep;

use std::fs;
use std::io;
use std::mem;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::ledger::{Ledger, Tally};
use super::shared::Shared;
use super::volume::{self, Volume};
use super::{DiskSettings, Key, blob, folder};
use crate::disk::{KEPT_FREE, too_full};

/// How often an idle writer looks for what other processes have done.
const LOOK_AROUND: Duration = Duration::from_secs(1);
/// Eviction frees this fraction of the limit beyond the need, since it has to list the directory.
const SLACK: u64 = 16;

pub struct Writer {
    shared: Arc<Shared>,
    directory: PathBuf,
    volume: Box<dyn Volume>,
    limit: u64,
    /// The ledger as it was when the set of stored keys was last known to be right.
    known: Option<Tally>,
    next_survey: Instant,
}

impl Writer {
    pub fn open(settings: &DiskSettings, volume: Box<dyn Volume>) -> io::Result<Self> {
        let directory = settings.directory.clone();
        let mut ledger = Ledger::lock(&directory)?;
        let own = directory.join(hex::encode(settings.namespace));
        let shared = Arc::new(Shared::new(own, settings.namespace));
        let mut writer =
            Self { shared, directory, volume, limit: 0, known: None, next_survey: Instant::now() };
        folder::create_private(&writer.shared.folder)?;

        let free = writer.volume.free_bytes(&writer.directory)?;
        let mut limit = 0;
        writer.survey(&mut ledger, |cached| {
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

    pub fn shared(&self) -> Arc<Shared> {
        Arc::clone(&self.shared)
    }

    pub fn run(mut self) {
        let shared = self.shared();
        loop {
            let mut state = shared.wait_while(LOOK_AROUND, |state| !state.has_work() && !state.has_chores());
            if state.closed {
                return;
            }
            state.busy = true;
            let next = state.write_order.pop_front().map(|key| (key, Arc::clone(&state.queued[&key])));
            // The touch of a blob that is queued waits for its file.
            let mut touches = mem::take(&mut state.touches);
            state.touches = touches.extract_if(|key, _| state.queued.contains_key(key)).collect();
            drop(state);

            for (key, time) in touches {
                // Failing, it leaves the blob to be evicted early, or to be found missing.
                drop(folder::private().open(shared.path(&key)).and_then(|file| file.set_modified(time)));
            }
            match next {
                Some((key, payload)) => self.store(key, payload),
                None => self.do_chore(),
            }
            shared.change(|state| state.busy = false);
        }
    }

    fn store(&mut self, key: Key, payload: Arc<Vec<u8>>) {
        let outcome = self.write(&key, &payload);
        if let Err(error) = &outcome {
            self.shared.report("cannot write; what does not reach the disk will be computed again", error);
        }
        let length = payload.len();
        drop(payload);
        let mut state = self.shared.lock();
        state.queued.remove(&key);
        state.queued_bytes -= length;
        if outcome.is_ok() {
            state.stored.insert(key);
            state.stats.writes += 1;
        }
    }

    fn write(&mut self, key: &Key, payload: &[u8]) -> io::Result<()> {
        let header = blob::header(&self.shared.namespace, key, payload);
        let mut ledger = Ledger::lock(&self.directory)?;
        let size = blob::file_bytes(payload.len());
        let cached = self.make_room(&mut ledger, size)?;
        self.enter(&mut ledger, cached + size)?;

        let path = self.shared.path(key);
        let part = path.with_extension(folder::PART);
        let used = self.shared.lock().touches.remove(key).unwrap_or_else(SystemTime::now);
        // There is no fsync: whatever a power cut does to the file, its checksum finds.
        let outcome = folder::create(&self.shared.folder).and_then(|()| {
            let mut file = folder::private().create(true).truncate(true).open(&part)?;
            self.volume.write(&mut file, &header)?;
            self.volume.write(&mut file, payload)?;
            file.set_modified(used)?;
            drop(file);
            fs::rename(&part, &path)
        });
        if outcome.is_err() {
            drop(fs::remove_file(&part));
            self.enter(&mut ledger, cached)?;
        }
        outcome
    }

    /// Evicts until `size` more bytes fit, and returns the total that is left.
    fn make_room(&mut self, ledger: &mut Ledger, size: u64) -> io::Result<u64> {
        let free = self.volume.free_bytes(&self.directory)?;
        let limit = self.limit;
        let room = |cached| volume::room(free, cached).min(limit);
        if let Some(Tally { bytes: cached, .. }) = ledger.tally
            && cached.saturating_add(size) <= room(cached)
        {
            return Ok(cached);
        }
        // Where even an empty cache would not make room, what is there is worth keeping.
        if ledger.tally.is_some_and(|tally| room(tally.bytes) < size) {
            return Err(too_full(KEPT_FREE));
        }
        let mut allowed = None;
        let cached = self.survey(ledger, |cached| {
            allowed = room(cached).checked_sub(size);
            let exceeded = allowed.filter(|&allowed| cached > allowed);
            exceeded.map_or(cached, |allowed| allowed.saturating_sub(room(cached) / SLACK))
        })?;
        if cached > allowed.ok_or_else(|| too_full(KEPT_FREE))? {
            return Err(io::Error::other("old blocks cannot be deleted"));
        }
        Ok(cached)
    }

    fn enter(&mut self, ledger: &mut Ledger, bytes: u64) -> io::Result<()> {
        let was_known = ledger.tally == self.known;
        self.known = Some(ledger.enter(bytes)?).filter(|_| was_known);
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
