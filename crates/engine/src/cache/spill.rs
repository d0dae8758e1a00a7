//! Decides which points go to disk, and when.

use std::time::{Duration, Instant};

use super::point::{Point, Role};
use super::tier::{Blob, Effort};
use super::{Cache, World};

/// An agent in a quick tool loop replaces its points sooner than this, and they are never written.
const QUIET: Duration = Duration::from_secs(5);
/// Shorter points are not worth the wear of writing a state, except in a `flush`.
const MIN_SPILL_TOKENS: usize = 256;
/// A flush looks at the clock after this many bytes.
const FLUSH_SLICE_BYTES: usize = 32 << 20;
const GIVEN_UP: usize = usize::MAX;

impl Cache {
    pub fn allow_spills(&mut self, effort: Effort) {
        self.spill_effort = effort;
    }

    /// When `write_behind` will next have something to do.
    pub fn next_write(&self) -> Option<Duration> {
        self.unwritten().map(|(_, point)| point.used + QUIET).min()
    }

    /// Writes some of the quiet point that is worth most.
    pub fn write_behind(&mut self, mut effort: Effort, world: &mut World) {
        let quiet = self.unwritten().filter(|(_, point)| point.used + QUIET <= world.now);
        let best = quiet.max_by(|a, b| a.1.worth(world.now).total_cmp(&b.1.worth(world.now)));
        if let Some((index, _)) = best {
            self.spill(index, &mut effort, world);
        }
    }

    /// Writes all but the spare points, the best first, for at most `limit`.
    pub fn flush(&mut self, limit: Duration, world: &mut World) {
        let began = Instant::now();
        let left = || limit.saturating_sub(began.elapsed());
        self.sort_best_first(world.now);
        for index in 0..self.points.len() {
            // From the start again, since the store may have dropped some of it.
            self.points[index].spilled = 0;
            while self.is_unwritten(&self.points[index]) && !left().is_zero() {
                self.spill(index, &mut Effort { bytes: FLUSH_SLICE_BYTES, patience: left() }, world);
            }
        }
        if let Some(tier) = &self.tier {
            tier.store.flush(left());
        }
    }

    pub fn is_persistent(&self) -> bool {
        self.tier.as_ref().is_some_and(|tier| tier.store.is_persistent())
    }

    pub(super) fn sort_best_first(&mut self, now: Duration) {
        self.points.sort_by(|a, b| b.worth(now).total_cmp(&a.worth(now)));
    }

    pub(super) fn spill_for_eviction(&mut self, index: usize, world: &mut World) {
        let (point, mut effort) = (&self.points[index], self.spill_effort);
        if self.is_unwritten(point) && point.len() >= MIN_SPILL_TOKENS {
            self.spill(index, &mut effort, world);
            self.spill_effort = effort;
        }
    }

    /// Without persistence, points are written ahead only when their eviction is in sight.
    fn unwritten(&self) -> impl Iterator<Item = (usize, &Point)> {
        let has_no_spare = || self.points.iter().all(|point| point.role != Role::Spare);
        let is_wanted = self.is_persistent()
            || self.pages.free() < self.pages.total() / 8
            || self.snapshots.are_exhausted() && has_no_spare();
        let is_due =
            |(_, point): &(usize, &Point)| point.len() >= MIN_SPILL_TOKENS && self.is_unwritten(point);
        self.points.iter().enumerate().take_while(move |_| is_wanted).filter(is_due)
    }

    fn is_unwritten(&self, point: &Point) -> bool {
        let has_more = self.tier.as_ref().is_some_and(|tier| point.spilled < tier.blobs(point.len()));
        has_more && point.role != Role::Spare
    }

    /// Goes on from where the last call for this point stopped.
    fn spill(&mut self, index: usize, effort: &mut Effort, world: &mut World) {
        let Some(tier) = &self.tier else { return };
        let point = &mut self.points[index];
        let blobs = tier.blobs(point.len());
        while point.spilled < blobs {
            let (key, blob) = tier.blob(&point.chain, point.len(), point.spilled);
            if !tier.has(&key) {
                let size = tier.size(&blob);
                if !tier.make_way(size, effort) {
                    return;
                }
                let bytes = match blob {
                    Blob::State(part) => point.snapshot.as_ref().map(|state| state.bytes()[part].to_vec()),
                    Blob::Page(page) => {
                        let mut bytes = vec![0; size];
                        world.model.export_page(point.pages[page], &mut bytes).ok().map(|()| bytes)
                    }
                };
                if !bytes.is_some_and(|bytes| tier.store.put(key, bytes)) {
                    point.spilled = GIVEN_UP;
                    return;
                }
            }
            point.spilled += 1;
        }
        // The first pages serve the most points, so the store should drop them last.
        (0..blobs).rev().for_each(|index| tier.store.touch(&tier.blob(&point.chain, point.len(), index).0));
    }
}
