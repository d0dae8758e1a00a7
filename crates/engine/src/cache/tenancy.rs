//! Gives a request its pages and its starting state, and takes them back.

use riffle_ops::{PAGE_TOKENS, Result};

use super::lease::{MIN_STATE_TOKENS, is_just_before};
use super::lookup::{Found, Source};
use super::point::Role;
use super::{Cache, Lease, NEAR, World};

/// A junction that would save fewer tokens is not worth a snapshot and the extra step.
const MIN_JUNCTION_GAIN: usize = 64;

impl Cache {
    /// Claims pages for all of a request's tokens, of which there must be no `shortfall`.
    pub fn open(&mut self, lease: &mut Lease, slot: u32, found: Found, world: &mut World) -> Result<()> {
        // All that is needed from the point is taken first, since making room may evict it.
        if let Source::Point(index) = found.source {
            self.resume(index, found.len, slot, world)?;
        }
        lease.pages.extend(self.resident(&lease.chain, found.len));
        lease.pages.iter().for_each(|&page| self.pages.hold(page));
        let resident = lease.pages.len();
        if lease.is_cached && self.can_save() {
            self.revisit(lease, found.len, world);
            self.plan_stops(lease, found);
        }
        let fits = self.grow(lease, world);
        assert!(fits, "a request was started without room");
        if found.is_on_disk() {
            self.begin_restore(lease, resident, found.len, world);
            return Ok(());
        }
        if !found.len.is_multiple_of(PAGE_TOKENS) {
            world.model.import_page(&self.page_buffer, lease.pages[resident]);
        }
        (lease.computed, lease.saved) = (found.len, found.len);
        Ok(())
    }

    /// Claims the pages that a request's new tokens need. If running requests hold too many, none.
    pub fn grow(&mut self, lease: &mut Lease, world: &mut World) -> bool {
        let missing = lease.tokens().len().div_ceil(PAGE_TOKENS) - lease.pages.len();
        let fits = missing <= self.spare_pages();
        if fits {
            self.extend(lease, missing, world);
        }
        fits
    }

    /// How many tokens a request would have room for with every spare page.
    pub fn reach(&self, lease: &Lease) -> usize {
        (lease.pages.len() + self.spare_pages()) * PAGE_TOKENS
    }

    /// Finds room for up to `rows` after what a request has computed, and says for how many.
    pub fn borrow(&mut self, lease: &mut Lease, rows: usize, world: &mut World) -> usize {
        let end = self.reach(lease).min(lease.computed + rows);
        self.extend(lease, end.div_ceil(PAGE_TOKENS).saturating_sub(lease.pages.len()), world);
        end - lease.computed
    }

    /// Takes back the borrowed pages that its tokens have not come to need.
    pub fn give_back(&mut self, lease: &mut Lease) {
        let needed = lease.tokens().len().div_ceil(PAGE_TOKENS).min(lease.pages.len());
        lease.pages.drain(needed..).for_each(|page| self.pages.release(page));
    }

    /// Takes back a request's pages. If its slot and pages are `sound`, the work stays cached.
    pub fn close(&mut self, lease: &mut Lease, slot: u32, sound: bool, world: &mut World) {
        if let Some(restore) = lease.restore.take() {
            self.snapshots.put_back(restore.snapshot);
        }
        // The points that it rests on start to age only now.
        for point in &mut self.points {
            if lease.pages.get(point.pages.len() - 1) == Some(&point.tip()) && point.role != Role::Spare {
                point.used = world.now;
            }
        }
        if sound {
            self.save(lease, slot, world);
        }
        lease.chain.seal();
        if lease.is_cached && self.can_save() && lease.anchor() >= MIN_STATE_TOKENS {
            self.turns.end(lease, world.now);
        }
        // In reverse, so that they are handed out again as neighbours.
        lease.pages.drain(..).rev().for_each(|page| self.pages.release(page));
        lease.stops.clear();
        (lease.computed, lease.saved) = (0, 0);
    }

    /// Makes `leader` save a point for `follower`, if waiting for that beats resuming from `found`.
    /// Returns how far the leader must get.
    pub fn arrange_handover(&self, leader: &mut Lease, follower: &Lease, found: Found) -> Option<usize> {
        let len = leader.useful_to(follower);
        if !self.can_save() || len <= leader.computed.max(found.len) {
            return None;
        }
        if len >= found.len + MIN_JUNCTION_GAIN {
            leader.add_junction(len);
        }
        leader.stop_for(len).filter(|&stop| stop > found.len)
    }

    fn extend(&mut self, lease: &mut Lease, pages: usize, world: &mut World) {
        self.free_pages(pages, world);
        lease.pages.extend((0..pages).map_while(|_| self.pages.take()));
    }

    /// Puts a point's state in the slot, and its partly filled page in the buffer.
    fn resume(&mut self, index: usize, len: usize, slot: u32, world: &mut World) -> Result<()> {
        let point = &self.points[index];
        if !len.is_multiple_of(PAGE_TOKENS) {
            world.model.export_page(point.pages[len / PAGE_TOKENS], &mut self.page_buffer)?;
        }
        if let Some(snapshot) = &point.snapshot {
            self.snapshots.install(snapshot, world.model, slot);
        }
        Ok(())
    }

    /// Renews the points that a request still cares for, and demotes those that it leaves behind.
    fn revisit(&mut self, lease: &mut Lease, resumed: usize, world: &World) {
        let trunks = self.points.iter().filter(|point| point.role == Role::Trunk);
        let trunks = trunks.filter(|point| point.is_prefix_of(&lease.chain)).map(|point| point.len());
        let first_mark = lease.marks[..lease.marks.len() - 1].first().copied();
        lease.trunk = trunks.chain(first_mark).min().unwrap_or(0);
        let last_prompt = self.turns.begin(lease, world.now).unwrap_or(0);
        lease.has_returned = resumed.max(last_prompt) > lease.trunk + MIN_STATE_TOKENS;
        if resumed + NEAR < last_prompt {
            self.points.iter_mut().for_each(|point| point.forecast.learn_from(&lease.forecast));
        }
        for point in &mut self.points {
            let (len, shared) = (point.len(), point.chain.shared(&lease.chain));
            let is_marked = lease.marks.iter().any(|&mark| is_just_before(len, mark));
            if shared == len && (len == resumed || len == lease.trunk || is_marked) {
                let (role, value) = lease.appraise(len);
                point.renew(role, value, lease.forecast, world.now);
            } else if shared >= point.anchor && point.role == Role::Branch {
                point.role = Role::Spare;
            }
        }
    }

    fn plan_stops(&self, lease: &mut Lease, found: Found) {
        if !self.snapshots.are_needed() {
            return;
        }
        let is_new = |mark: &&usize| **mark > found.len + NEAR && **mark >= MIN_STATE_TOKENS;
        lease.stops.extend(lease.marks.iter().filter(is_new));
        if found.matched >= found.len + MIN_JUNCTION_GAIN {
            lease.add_junction(found.matched);
        }
    }
}
