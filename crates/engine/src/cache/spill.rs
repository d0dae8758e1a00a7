//! Decides which points go to disk, and when.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use riffle_ops::PAGE_TOKENS;

use super::point::{Point, Role};
use super::tier::{Blob, Effort, Tier};
use super::{Cache, World};
use crate::disk::Key;

/// An agent in a quick tool loop replaces its points sooner than this, and they are never written.
const QUIET: Duration = Duration::from_secs(5);
/// Shorter points are not worth the wear of writing a state, except in a `flush`.
const MIN_SPILL_TOKENS: usize = 256;
/// A flush looks at the clock after this many bytes.
const FLUSH_SLICE_BYTES: usize = 32 << 20;
/// And after waiting this long for the store.
const FLUSH_PATIENCE: Duration = Duration::from_millis(50);
/// A flush fills no more of the store than this, since a store evicts somewhat more than it must.
const FLUSH_SHARE: f64 = 0.9;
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

    /// Writes all but the spare points, the best first, for at most `limit` or until `is_called_off`. A point is
    /// left out if the store would have to drop a better one for it.
    pub fn flush(&mut self, limit: Duration, is_called_off: impl Fn() -> bool, world: &mut World) {
        let began = Instant::now();
        let goes_on = || began.elapsed() < limit && !is_called_off();
        self.sort_best_first(world.now);
        let (mut chosen, mut room) = (HashSet::new(), FLUSH_SHARE);
        for index in 0..self.points.len() {
            let (Some(tier), point) = (&self.tier, &mut self.points[index]) else { return };
            let all = (0..blobs(tier, point)).map(|index| blob(tier, point, index));
            let new = Vec::from_iter(all.filter(|(key, _)| !chosen.contains(key)));
            let share: f64 = new.iter().map(|(_, blob)| tier.store.share(tier.size(blob))).sum();
            // The best point may have the whole store.
            if point.role == Role::Spare || share > if chosen.is_empty() { 1.0 } else { room } {
                continue;
            }
            room -= share;
            // What is there already must not be dropped to make room for the rest.
            new.iter().for_each(|(key, _)| tier.store.touch(key));
            chosen.extend(new.into_iter().map(|(key, _)| key));
            // From the start again, since the store may have dropped some of it.
            point.spilled = 0;
            while self.is_unwritten(&self.points[index]) && goes_on() {
                self.spill(index, &mut Effort { bytes: FLUSH_SLICE_BYTES, patience: FLUSH_PATIENCE }, world);
            }
        }
        while let Some(tier) = self.tier.as_ref().filter(|tier| tier.store.queued_bytes() > 0 && goes_on()) {
            tier.store.flush(FLUSH_PATIENCE);
        }
        // The order of use is still to be recorded.
        if let Some(tier) = self.tier.as_ref().filter(|_| goes_on()) {
            tier.store.flush(limit.saturating_sub(began.elapsed()));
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
        let has_more = self.tier.as_ref().is_some_and(|tier| point.spilled < blobs(tier, point));
        has_more && point.role != Role::Spare
    }

    /// Goes on from where the last call for this point stopped.
    fn spill(&mut self, index: usize, effort: &mut Effort, world: &mut World) {
        let Some(tier) = &self.tier else { return };
        let point = &mut self.points[index];
        let blobs = blobs(tier, point);
        while point.spilled < blobs {
            let (key, blob) = blob(tier, point, point.spilled);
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
                if !bytes.is_some_and(|bytes| tier.put(key, bytes)) {
                    point.spilled = GIVEN_UP;
                    return;
                }
            }
            point.spilled += 1;
        }
        // The first pages serve the most points, so the store should drop them last.
        (0..blobs).rev().for_each(|index| tier.store.touch(&blob(tier, point, index).0));
    }
}

/// A point without a state also serves a prompt that parts from it, but on disk a page is found only by all of
/// its tokens. So the page in which its prompt ends is written once more, under the name that it had then.
fn blobs(tier: &Tier, point: &Point) -> usize {
    let ends_inside = point.anchor < point.len() && !point.anchor.is_multiple_of(PAGE_TOKENS);
    tier.blobs(point.len()) + usize::from(point.snapshot.is_none() && ends_inside)
}

fn blob(tier: &Tier, point: &Point, index: usize) -> (Key, Blob) {
    if index < tier.blobs(point.len()) {
        tier.blob(&point.chain, point.len(), index)
    } else {
        tier.blob(&point.chain, point.anchor, point.anchor / PAGE_TOKENS)
    }
}
