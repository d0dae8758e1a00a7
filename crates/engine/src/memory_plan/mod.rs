//! Divides a limit on memory between a model, its requests and its cache. Arithmetic alone: the caller
//! measures the [`Costs`].

mod search;
#[cfg(test)]
mod tests;

use riffle_model::{Capacity, Demand, Repackable};
use riffle_ops::{OnDevice, PAGE_TOKENS};

use crate::cache::MAX_POINTS;

/// Under an automatic limit the cache stops at the size of the weights, but may always have this.
const AUTO_CACHE_BYTES: usize = 2 << 30;
/// Beyond this, more cache is unlikely to be hit before it is stale.
const MAX_CACHED_CONTEXTS: usize = 64;
/// Pages that may be on their way to or from the disk for each snapshot that may be.
const STAGED_PAGES: usize = 32;
/// With every lane busy each has outputs for this many rows, the usual block of a draft.
const BLOCK_ROWS: usize = 8;

/// The ways to run, from the best to the smallest. The first that has room for its context is taken.
const TIERS: [Tier; 6] = [
    Tier { context: 32 << 10, lanes: usize::MAX, rows: usize::MAX, tape_rows: usize::MAX, snapshots: 4 },
    Tier { context: 16 << 10, lanes: 4, rows: 256, tape_rows: 8, snapshots: 4 },
    Tier { context: 8 << 10, lanes: 2, rows: 128, tape_rows: 8, snapshots: 2 },
    Tier { context: 4 << 10, lanes: 1, rows: 128, tape_rows: 8, snapshots: 2 },
    Tier { context: 2 << 10, lanes: 1, rows: 64, tape_rows: 8, snapshots: 1 },
    Tier { context: 256, lanes: 1, rows: 32, tape_rows: 0, snapshots: 0 },
];

/// The least context and snapshots, and the most lanes and rows.
struct Tier {
    context: usize,
    lanes: usize,
    rows: usize,
    tape_rows: usize,
    snapshots: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Wishes {
    pub limit: usize,
    /// The limit is the machine's, not the user's, so there is no call to use all of it.
    pub limit_is_auto: bool,
    pub context: usize,
    /// Otherwise anything but the context gives way.
    pub context_is_auto: bool,
    pub shape: Shape,
    pub has_disk: bool,
    /// The matrices to repack if there is room.
    pub repack: Repackable,
    pub device: DeviceRoom,
}

/// A second limit, for what is on a GPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceRoom {
    pub limit: usize,
    /// It is the host's memory, and so counts against the first limit too.
    pub is_shared: bool,
}

/// What a model's working memory depends on, pages aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Requests that run at once.
    pub lanes: usize,
    /// Rows in a step.
    pub rows: usize,
    /// Rows that a reply may have in a step: `TAPE_ROWS` to speculate, 0 not to.
    pub tape_rows: usize,
}

impl Shape {
    pub const TAPE_ROWS: usize = 16;

    pub fn capacity(self, pages: usize) -> Capacity {
        let Self { lanes, rows, tape_rows } = self;
        let outputs = (lanes * tape_rows.min(BLOCK_ROWS)).max(tape_rows).min(rows).max(lanes);
        Capacity { rows, outputs, pages, slots: lanes, tape_rows }
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// The process without a model or a request.
    pub process: usize,
    /// What requests and the cache hold outside the model, for each token of the context.
    pub context_token: usize,
    pub page: usize,
    /// 0 for a model without recurrent state.
    pub snapshot: usize,
    /// Needed beside any number of snapshots, to convert them.
    pub conversion: usize,
}

impl Costs {
    /// The cache's part of `context_token`: each point has its tokens, and a key and an id for each page.
    pub const CACHED_TOKEN: usize = MAX_POINTS * (PAGE_TOKENS * 4 + 32 + 4) / PAGE_TOKENS;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryPlan {
    pub context: usize,
    pub shape: Shape,
    pub pages: usize,
    pub bytes: Shares,
    /// The limit left the cache smaller than it is by default.
    pub cache_is_cut: bool,
    pub placement: Placement,
    /// How many matrices are repacked.
    pub repacked: usize,
}

/// How the weights are held, from the best way to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    /// Repacked as wished.
    Whole,
    /// Some stay mapped for want of room. They are charged to the plan.
    Mapped,
    /// Those that stay mapped are not charged: the system reads them in and drops them as it must.
    Paged,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shares {
    /// Those that are charged.
    pub weights: usize,
    /// The weights that stay in their files, charged or not.
    pub mapped: usize,
    pub working: usize,
    pub process: usize,
    pub pages: usize,
    /// With all that is staged for the disk.
    pub snapshots: usize,
    /// Everything at its most, while loading or afterwards.
    pub peak: usize,
    /// All that is on a GPU. It is also in the shares above only if its memory is the host's.
    pub device: usize,
}

/// Nothing fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    /// The smallest limit under which the same wishes would be met. `None` if the GPU is what falls short.
    pub least_limit: Option<usize>,
    /// The longest context that this limit has room for, if it has room for any.
    pub longest_context: Option<usize>,
}

/// A tier, measured.
struct Draft {
    wishes: Wishes,
    costs: Costs,
    shape: Shape,
    placement: Placement,
    repacked: usize,
    demand: Demand,
    /// The shortest context that will do.
    least: usize,
    snapshots: usize,
}

impl Draft {
    fn with(&self, context: usize, pages: usize, snapshot_bytes: usize) -> MemoryPlan {
        let Self { shape, placement, repacked, .. } = *self;
        let Demand { weights, mapped, working, loading, device } = self.demand;
        let shared = if self.wishes.device.is_shared { device } else { OnDevice::default() };
        let (weights, working) = (weights + shared.weights, working + shared.total - shared.weights);
        let weights = if placement == Placement::Paged { weights - mapped } else { weights };
        let (requests, page_bytes) = (context * self.costs.context_token, pages * self.page_on_host());
        let serving = weights + working + page_bytes;
        let bytes = Shares {
            weights,
            mapped,
            working,
            process: self.costs.process + requests,
            pages: page_bytes,
            snapshots: snapshot_bytes,
            // Requests and snapshots may both be waiting while a released model loads again.
            peak: self.costs.process + requests + snapshot_bytes + serving.max(loading + shared.total),
            device: device.total + pages * device.page,
        };
        MemoryPlan { context, shape, pages, bytes, cache_is_cut: false, placement, repacked }
    }

    fn page_on_host(&self) -> usize {
        self.costs.page - if self.wishes.device.is_shared { 0 } else { self.demand.device.page }
    }

    /// As far as the GPU is concerned.
    fn most_pages(&self) -> usize {
        let OnDevice { total, page, most_pages, .. } = self.demand.device;
        let Some(room) = self.wishes.device.limit.checked_sub(total) else { return 0 };
        room.checked_div(page).into_iter().chain(most_pages).min().unwrap_or(usize::MAX)
    }

    fn fits(&self, context: usize) -> bool {
        let plan = self.bare(context);
        plan.bytes.peak <= self.wishes.limit && plan.pages <= self.most_pages()
    }

    /// With the least cache that the tier allows.
    fn bare(&self, context: usize) -> MemoryPlan {
        let staged = if self.wishes.has_disk { STAGED_PAGES * self.costs.page } else { 0 };
        let conversion = if self.snapshots > 0 { self.costs.conversion } else { 0 };
        let snapshot_bytes = self.snapshots * (self.costs.snapshot + staged) + conversion;
        self.with(context, context.div_ceil(PAGE_TOKENS), snapshot_bytes)
    }

    /// Up to what was wished for.
    fn longest_context(&self) -> Option<usize> {
        let (mut fitting, mut too_long) = (0, self.wishes.context + 1);
        while fitting + 1 < too_long {
            let context = fitting.midpoint(too_long);
            *if self.fits(context) { &mut fitting } else { &mut too_long } = context;
        }
        (fitting > 0).then_some(fitting)
    }

    /// Gives what is spare to the cache: half to snapshots, and to either what the other cannot use.
    fn fill(&self, context: usize) -> MemoryPlan {
        let MemoryPlan { pages, bytes, .. } = self.bare(context);
        let (page, snapshot, device) = (self.page_on_host(), self.costs.snapshot, self.demand.device);
        let usual_on_device = AUTO_CACHE_BYTES.max(device.weights).checked_div(device.page);
        let useful_pages = (pages * (MAX_CACHED_CONTEXTS.max(self.shape.lanes) - 1))
            .min(usual_on_device.filter(|_| self.wishes.limit_is_auto).unwrap_or(usize::MAX));
        let page_room = page * useful_pages.min(self.most_pages() - pages);
        // Without recurrent state, all that the snapshots' share holds is pages staged for the disk.
        let staging_room =
            if self.wishes.has_disk { (pages * self.costs.page).min(AUTO_CACHE_BYTES / 8) } else { 0 };
        let snapshot_room = (MAX_POINTS - self.snapshots) * snapshot + staging_room;
        let usual = AUTO_CACHE_BYTES.max(bytes.weights).min(page_room + snapshot_room);

        let used = bytes.weights + bytes.working + bytes.process + bytes.pages + bytes.snapshots;
        let left = self.wishes.limit - used;
        let spare = if self.wishes.limit_is_auto { left.min(usual) } else { left };
        let for_snapshots = (spare / 2).max(spare.saturating_sub(page_room)).min(snapshot_room);
        let for_snapshots = for_snapshots.min(self.wishes.limit - bytes.peak);
        let for_snapshots = for_snapshots - for_snapshots.checked_rem(snapshot).unwrap_or(0);
        let more_pages = (spare - for_snapshots).min(page_room).checked_div(page).unwrap_or(0);
        let plan = self.with(context, pages + more_pages, bytes.snapshots + for_snapshots);
        MemoryPlan { cache_is_cut: left < usual, ..plan }
    }
}
