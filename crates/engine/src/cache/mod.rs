//! The prefix cache, which also owns the pages of running requests.
//!
//! A `point` is a prefix that a request can resume from: its `pages`, and a snapshot of the recurrent
//! state if the model has any. Points and running requests that share a prefix share its pages, so
//! the pages form a tree. A request's `lease` starts with a `lookup`, may `restore` from the disk
//! `tier`, and stops now and then to `save` a point. To make room the cache will `evict`, mindful of
//! whose `turns` are near, after trying to `spill`; while there is no model it will `park`.
//!
//! Rows are only ever appended to a page, and by one request. So a point may end inside a page that
//! is still being filled, and whoever resumes there copies that page. The rows of wrong guesses are
//! written over, but no point ever includes them.

mod chain;
mod evict;
mod lease;
mod lookup;
#[cfg(test)]
pub mod memory_store;
mod pages;
mod park;
mod point;
mod restore;
mod save;
mod snapshots;
mod spill;
mod tenancy;
mod tier;
mod turns;

use std::time::Duration;

use riffle_model::Model;

use crate::{Settings, Stats};
pub use lease::Lease;
pub use lookup::Found;
use pages::Pages;
use point::Point;
pub use restore::Restored;
use snapshots::Snapshots;
use tier::Tier;
pub use tier::{Effort, staging_bytes};
use turns::Turns;

/// This many rows cost about as much as one, so points this close together are as good as each other.
pub const NEAR: usize = 8;
/// Each point keeps a copy of its tokens, and every lookup visits it.
pub const MAX_POINTS: usize = 256;

/// What the cache and the scheduler are lent, rather than own.
pub struct World<'a> {
    pub model: &'a mut dyn Model,
    pub now: Duration,
}

pub struct Cache {
    pages: Pages,
    points: Vec<Point>,
    snapshots: Snapshots,
    tier: Option<Tier>,
    turns: Turns,
    /// What evictions may still spend on the disk before the next step.
    spill_effort: Effort,
    /// For copying a page.
    page_buffer: Vec<u8>,
    /// The contents of the cached pages, while there is no model.
    parked: Vec<(u32, Vec<u8>)>,
    evictions: u64,
}

impl Cache {
    pub fn new(model: &dyn Model, settings: &Settings) -> Self {
        let state_bytes = settings.state_format.bytes(model.state_len());
        let budget = settings.snapshot_bytes;
        let tier =
            settings.disk.clone().map(|disk| Tier::new(disk, model.page_bytes(), state_bytes, settings));
        let staging =
            tier.as_ref().filter(|_| settings.staging_bytes.is_none()).map_or(0, Tier::staging_bytes);
        Self {
            pages: Pages::new(model.capacity().pages),
            points: Vec::new(),
            snapshots: Snapshots::new(
                model.state_len(),
                settings.state_format,
                budget.saturating_sub(staging),
            ),
            tier,
            turns: Turns::default(),
            spill_effort: Effort::NONE,
            page_buffer: vec![0; model.page_bytes()],
            parked: Vec::new(),
            evictions: 0,
        }
    }

    /// False if the model has state and there is no room for one snapshot of it.
    pub fn can_save(&self) -> bool {
        !self.snapshots.are_needed() || self.snapshots.limit() > 0
    }

    /// Pages that no running request holds: free ones, and those that eviction would free.
    pub fn spare_pages(&self) -> usize {
        self.pages.total() - self.pages.running()
    }

    pub fn report(&self, stats: &mut Stats) {
        stats.pages_total = self.pages.total();
        stats.pages_running = self.pages.running();
        stats.pages_cached = self.spare_pages() - self.pages.free();
        stats.snapshots = self.snapshots.in_use();
        stats.snapshot_bytes = self.snapshots.in_use() * self.snapshots.bytes_each();
        stats.evictions += self.evictions;
    }

    /// Checks every count against the holders themselves.
    #[cfg(test)]
    pub fn audit(&self, leases: &[&Lease]) {
        let running: Vec<_> = leases.iter().map(|lease| &lease.pages[..]).collect();
        let cached: Vec<_> = self.points.iter().map(|point| &point.pages[..]).collect();
        self.pages.audit(&running, &cached);
        let held = self.points.iter().filter(|point| point.snapshot.is_some()).count();
        let restoring = leases.iter().filter_map(|lease| lease.restore.as_ref()?.snapshot.as_ref()).count();
        assert_eq!(self.snapshots.in_use(), held + restoring, "a snapshot has leaked");
        assert!(self.snapshots.in_use() <= self.snapshots.limit() && self.points.len() <= MAX_POINTS);
    }
}
