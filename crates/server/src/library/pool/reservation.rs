//! How a loading model gets memory: it reserves a size, and other models are evicted until that much is free.

use super::{ModelPool, PoolEntry};
use crate::lock;
use crate::memory::resident;

/// One loading model's part of the library's memory limit.
pub struct MemoryReservation<'a> {
    pub(super) pool: &'a ModelPool,
    pub(super) number: u64,
}

/// The memory that a model can be planned for.
#[derive(Clone, Copy)]
pub struct MemoryHeadroom {
    /// The resident bytes of the process without any model.
    pub base: u64,
    /// What the limit leaves beside `base` and the pinned models.
    pub usable: u64,
    /// No other model has memory reserved.
    pub is_alone: bool,
    /// A pinned model has the GPU's own memory.
    pub gpu_is_taken: bool,
}

impl MemoryReservation<'_> {
    pub fn available(&self) -> MemoryHeadroom {
        let mut state = lock(&self.pool.state);
        let is_other = |(number, entry): &(&u64, &PoolEntry)| **number != self.number && entry.bytes > 0;
        let is_alone = !state.entries.iter().any(|entry| is_other(&entry));
        if is_alone {
            // Measured again, since code pages and a GPU's driver stay resident after a model is unloaded.
            state.base = resident().current_bytes;
        }
        let pinned = || {
            state
                .entries
                .iter()
                .filter(is_other)
                .map(|(_, entry)| entry)
                .filter(|entry| self.is_pinned(entry))
        };
        let usable =
            self.pool.limit.saturating_sub(state.base + pinned().map(|entry| entry.bytes).sum::<u64>());
        MemoryHeadroom {
            base: state.base,
            usable,
            is_alone,
            gpu_is_taken: pinned().any(|entry| entry.holds_gpu),
        }
    }

    /// Sets the reservation to `bytes`, and returns what is then still free. Evicts idle models first, least
    /// recently used first, and waits for the requests of any busy model that it must evict.
    pub fn reserve(&self, bytes: u64) -> Result<u64, String> {
        let mut state = lock(&self.pool.state);
        loop {
            let capacity = self.pool.limit.saturating_sub(state.base);
            let others =
                state.entries.iter_mut().filter(|(number, entry)| **number != self.number && entry.bytes > 0);
            let mut others = Vec::from_iter(others.map(|(_, entry)| entry));
            if let Some(free) =
                capacity.checked_sub(bytes + others.iter().map(|entry| entry.bytes).sum::<u64>())
            {
                state.entry(self.number).bytes = bytes;
                return Ok(free);
            }

            others.retain(|entry| !entry.is_evicting);
            let mut remaining: u64 = others.iter().map(|entry| entry.bytes).sum();
            others.retain(|entry| !self.is_pinned(entry));
            let pinned = remaining - others.iter().map(|entry| entry.bytes).sum::<u64>();
            if bytes + pinned > capacity {
                let [bytes, left] = [bytes, capacity.saturating_sub(pinned)].map(|size| size >> 20);
                return Err(format!(
                    "it takes {bytes}MiB, and the limit leaves {left}MiB beside the pinned models"
                ));
            }
            others.sort_by_key(|entry| (entry.holders > 0, entry.last_used));
            for entry in others {
                if bytes + remaining > capacity {
                    (entry.is_evicting, remaining) = (true, remaining - entry.bytes);
                    self.pool.changed.notify_all();
                }
            }
            state = self.pool.wait(state);
        }
    }

    /// Evicts the model on the GPU, unless it is pinned. A memory plan takes all that a discrete GPU can
    /// spare, so only one model fits there.
    pub fn evict_from_gpu(&self) {
        let mut state = lock(&self.pool.state);
        while let Some(entry) =
            state.entries.values_mut().find(|entry| entry.holds_gpu && !self.is_pinned(entry))
        {
            if !std::mem::replace(&mut entry.is_evicting, true) {
                self.pool.changed.notify_all();
            }
            state = self.pool.wait(state);
        }
    }

    /// Records that the loading model occupies the GPU's own memory.
    pub fn hold_gpu(&self) {
        lock(&self.pool.state).entry(self.number).holds_gpu = true;
    }

    fn is_pinned(&self, entry: &PoolEntry) -> bool {
        !entry.is_evicting && !entry.has_died() && self.pool.store.get(&entry.id).is_pinned
    }
}
