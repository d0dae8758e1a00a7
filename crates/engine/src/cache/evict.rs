//! Makes room by dropping the points that are worth least.

use std::time::Duration;

use riffle_ops::PAGE_TOKENS;

use super::point::{Point, Role};
use super::{Cache, World};

impl Cache {
    /// Evicts until `count` pages are free. Running requests must leave that many.
    pub(super) fn free_pages(&mut self, count: usize, world: &mut World) {
        while self.pages.free() < count {
            // Only the end of a branch of the tree gives pages back.
            let is_leaf = |point: &Point| self.is_leaf(point.tip());
            let (cheapest, _) = self.cheapest(world.now, is_leaf).expect("a cached page leads to a leaf");
            let index = self.victim(cheapest, world.now, is_leaf);
            self.spill_for_eviction(index, world);
            let free = self.pages.free();
            if self.points[index].snapshot.is_some() {
                self.evictions += 1;
                self.remove(index);
            } else {
                self.trim(index, count);
            }
            self.evictions += (self.pages.free() - free) as u64;
        }
    }

    /// Makes room for one snapshot, unless that would cost a point that is worth more. One that `is_doubtful`
    /// never costs a point that a conversation is expected back for.
    pub(super) fn free_snapshot(&mut self, worth: f64, is_doubtful: bool, world: &mut World) -> bool {
        !self.snapshots.are_exhausted() || self.evict_cheapest(worth, is_doubtful, world)
    }

    pub(super) fn evict_cheapest(&mut self, at_most: f64, spare_expected: bool, world: &mut World) -> bool {
        let cheapest = self.cheapest(world.now, |_| true).filter(|&(_, worth)| worth <= at_most);
        let Some((cheapest, _)) = cheapest else { return false };
        let index = self.victim(cheapest, world.now, |_| true);
        let benefit = self.turns.benefit(&self.points[index], &self.points, world.now);
        if spare_expected && benefit.is_some_and(|benefit| benefit > 0.0) {
            return false;
        }
        self.spill_for_eviction(index, world);
        let (free, snapshots) = (self.pages.free(), self.snapshots.in_use());
        self.remove(index);
        self.evictions += (self.pages.free() - free + snapshots - self.snapshots.in_use()) as u64;
        true
    }

    pub(super) fn remove(&mut self, index: usize) {
        let mut point = self.points.remove(index);
        while !point.pages.is_empty() {
            self.pages.pop_point(&mut point.pages);
        }
        self.snapshots.put_back(point.snapshot);
    }

    /// A point does not age while a request that passes through it runs.
    pub(super) fn worth(&self, point: &Point, now: Duration) -> f64 {
        let is_in_use = point.role != Role::Spare && self.pages.is_running(point.tip());
        point.worth(if is_in_use { point.used } else { now })
    }

    /// Of equals, the oldest.
    fn cheapest(&self, now: Duration, is_eligible: impl Fn(&Point) -> bool) -> Option<(usize, f64)> {
        let eligible = self.points.iter().enumerate().filter(|(_, point)| is_eligible(point));
        eligible.map(|(index, point)| (index, self.worth(point, now))).min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The cheapest point, unless its conversation is expected back. Its age then means that its turn is near,
    /// and of the points that are expected, the one of least benefit goes instead.
    fn victim(&self, cheapest: usize, now: Duration, is_eligible: impl Fn(&Point) -> bool) -> usize {
        let benefit =
            |index: usize| Some((index, self.turns.benefit(&self.points[index], &self.points, now)?));
        let eligible = (0..self.points.len()).filter(|&index| is_eligible(&self.points[index]));
        let least = |_| eligible.filter_map(benefit).min_by(|a, b| a.1.total_cmp(&b.1));
        benefit(cheapest).and_then(least).map_or(cheapest, |(index, _)| index)
    }

    fn is_leaf(&self, page: u32) -> bool {
        !self.pages.is_running(page) && !self.pages.is_continued(page)
    }

    /// Without a state a point can give up its last pages and keep the rest.
    fn trim(&mut self, index: usize, until_free: usize) {
        loop {
            let point = &mut self.points[index];
            self.pages.pop_point(&mut point.pages);
            point.chain.truncate(point.pages.len() * PAGE_TOKENS);
            point.anchor = point.anchor.min(point.len());
            let tip = point.pages.last().copied().filter(|&tip| !self.pages.is_continued(tip));
            match tip {
                None => return self.remove(index),
                Some(tip) if self.pages.free() >= until_free || self.pages.is_running(tip) => return,
                Some(_) => {}
            }
        }
    }
}
