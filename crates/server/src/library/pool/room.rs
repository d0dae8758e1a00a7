//! A loading model's way to memory: it names a size, and others leave until that is free.

use super::{Pool, Stay};
use crate::library::lock;
use crate::memory::resident;

pub struct Room<'a> {
    pub(super) pool: &'a Pool,
    pub(super) number: u64,
}

/// The memory that a model can be planned for.
#[derive(Clone, Copy)]
pub struct Space {
    /// The process without a model.
    pub base: u64,
    /// What the limit leaves beside that and the pinned models.
    pub most: u64,
    pub is_alone: bool,
    /// A pinned model has the GPU's own memory.
    pub card_is_taken: bool,
}

impl Room<'_> {
    pub fn space(&self) -> Space {
        let mut state = lock(&self.pool.state);
        let is_other = |(number, stay): &(&u64, &Stay)| **number != self.number && stay.bytes > 0;
        let is_alone = !state.stays.iter().any(|stay| is_other(&stay));
        if is_alone {
            // Code that has run, and a GPU's driver, stay after a model has gone.
            state.base = resident().current_bytes;
        }
        let pinned =
            || state.stays.iter().filter(is_other).map(|(_, stay)| stay).filter(|stay| self.is_kept(stay));
        let most = self.pool.limit.saturating_sub(state.base + pinned().map(|stay| stay.bytes).sum::<u64>());
        Space { base: state.base, most, is_alone, card_is_taken: pinned().any(|stay| stay.holds_card) }
    }

    /// Sets the model's share to `bytes`, and returns what is then still free. It waits for the requests of
    /// those that have to leave.
    pub fn claim(&self, bytes: u64) -> Result<u64, String> {
        let mut state = lock(&self.pool.state);
        loop {
            let capacity = self.pool.limit.saturating_sub(state.base);
            let others =
                state.stays.iter_mut().filter(|(number, stay)| **number != self.number && stay.bytes > 0);
            let mut others = Vec::from_iter(others.map(|(_, stay)| stay));
            if let Some(free) =
                capacity.checked_sub(bytes + others.iter().map(|stay| stay.bytes).sum::<u64>())
            {
                state.stay(self.number).bytes = bytes;
                return Ok(free);
            }

            others.retain(|stay| !stay.is_leaving);
            let mut staying: u64 = others.iter().map(|stay| stay.bytes).sum();
            others.retain(|stay| !self.is_kept(stay));
            let pinned = staying - others.iter().map(|stay| stay.bytes).sum::<u64>();
            if bytes + pinned > capacity {
                let [bytes, left] = [bytes, capacity.saturating_sub(pinned)].map(|size| size >> 20);
                return Err(format!(
                    "it takes {bytes}MiB, and the limit leaves {left}MiB beside the pinned models"
                ));
            }
            others.sort_by_key(|stay| (stay.leases > 0, stay.last_used));
            for stay in others {
                if bytes + staying > capacity {
                    (stay.is_leaving, staying) = (true, staying - stay.bytes);
                    self.pool.changed.notify_all();
                }
            }
            state = self.pool.wait(state);
        }
    }

    /// Each plan takes what a GPU with memory of its own can spare, so one model has it at a time. This sends
    /// that model away, unless it is pinned.
    pub fn clear_card(&self) {
        let mut state = lock(&self.pool.state);
        while let Some(stay) = state.stays.values_mut().find(|stay| stay.holds_card && !self.is_kept(stay)) {
            if !std::mem::replace(&mut stay.is_leaving, true) {
                self.pool.changed.notify_all();
            }
            state = self.pool.wait(state);
        }
    }

    pub fn hold_card(&self) {
        lock(&self.pool.state).stay(self.number).holds_card = true;
    }

    fn is_kept(&self, stay: &Stay) -> bool {
        !stay.is_leaving && !stay.has_died() && self.pool.store.get(&stay.id).is_pinned
    }
}
