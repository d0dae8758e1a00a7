//! Turns a running request's progress into points.

use riffle_ops::PAGE_TOKENS;

use super::lease::{MIN_STATE_TOKENS, is_just_before};
use super::point::{Point, Role};
use super::snapshots::Snapshot;
use super::{Cache, Lease, MAX_POINTS, NEAR, World};

/// The tokens between spare points in a long prompt. They close up towards its end, where edits are
/// likeliest. They fall where steps happen to end, so they cost no step of their own.
const MIN_INTERVAL: usize = 256;
const MAX_INTERVAL: usize = 2048;

impl Cache {
    /// Saves a point, if one is due, after a step that computed part of a request's prompt.
    pub fn save_if_due(&mut self, lease: &mut Lease, slot: u32, world: &mut World) {
        let left = lease.tokens().len() - lease.computed;
        if !self.snapshots.are_needed() || lease.stops.contains(&lease.computed) {
            self.save(lease, slot, world);
        } else if lease.is_cached
            && lease.rows_to_stop() > NEAR
            && lease.computed - lease.saved >= left.clamp(MIN_INTERVAL, MAX_INTERVAL)
        {
            self.capture(lease, slot, Role::Spare, world);
        }
    }

    /// Makes sure of a point at what the request has computed, or just before.
    pub(super) fn save(&mut self, lease: &mut Lease, slot: u32, world: &mut World) {
        let len = lease.computed;
        let shortest = if self.snapshots.are_needed() { MIN_STATE_TOKENS } else { 1 };
        if !lease.is_cached || len < shortest {
            return;
        }
        let serves = |point: &&mut Point| match point.snapshot {
            Some(_) => is_just_before(point.len(), len) && point.is_prefix_of(&lease.chain),
            None => point.chain.shared(&lease.chain) >= len,
        };
        let (role, value) = lease.appraise(len);
        if let Some(point) = self.points.iter_mut().find(serves) {
            point.renew(role, value, lease.forecast, world.now);
            lease.saved = len;
        } else if self.snapshots.are_needed() {
            self.capture(lease, slot, role, world);
        } else {
            self.publish(lease, None, role, world);
        }
    }

    fn capture(&mut self, lease: &mut Lease, slot: u32, role: Role, world: &mut World) {
        let worth = role.worth(lease.appraise(lease.computed).1, lease.computed - lease.saved);
        let is_doubtful = role == Role::Spare || lease.forecast.will_pass_by(lease.computed, lease.anchor());
        if self.free_snapshot(worth, is_doubtful, world) {
            match self.snapshots.capture(world.model, slot) {
                Ok(snapshot) => self.publish(lease, Some(snapshot), role, world),
                Err(error) => tracing::warn!("a state cannot be cached: {error}"),
            }
        }
    }

    /// Adds a point at what the request has computed.
    pub(super) fn publish(
        &mut self,
        lease: &mut Lease,
        snapshot: Option<Snapshot>,
        role: Role,
        world: &mut World,
    ) {
        let len = lease.computed;
        lease.chain.seal();
        for (index, page) in lease.pages[..len / PAGE_TOKENS].iter_mut().enumerate() {
            self.pages.share(page, lease.chain.page_key(index, len));
        }
        let point = Point {
            chain: lease.chain.prefix(len),
            pages: lease.pages[..len.div_ceil(PAGE_TOKENS)].to_vec(),
            snapshot,
            role,
            value: lease.appraise(len).1,
            gain: len - lease.saved,
            anchor: lease.anchor().clamp(1, len),
            used: world.now,
            forecast: lease.forecast,
            spilled: 0,
        };
        lease.saved = len;
        self.pages.add_point(&point.pages);
        let is_absorbed = |old: &Point| old.snapshot.is_none() && old.is_prefix_of(&point.chain);
        while let Some(index) = self.points.iter().position(is_absorbed) {
            self.remove(index);
        }
        self.points.push(point);
        if self.points.len() > MAX_POINTS {
            self.evict_cheapest(f64::INFINITY, false, world);
        }
    }
}
