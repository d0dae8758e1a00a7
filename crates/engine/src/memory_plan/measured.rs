//! One size tier whose memory has been estimated: the contexts that fit in it, and what that leaves for the
//! cache.

use riffle_model::MemoryEstimate;
use riffle_ops::{OnDevice, PAGE_TOKENS};

use super::{BatchShape, MemoryBreakdown, MemoryCosts, MemoryPlan, MemoryRequest, Placement};
use crate::cache::MAX_ENTRIES;

/// Under an automatic limit the cache stops at the size of the weights, but may always have this.
const AUTO_CACHE_BYTES: usize = 2 << 30;
/// Beyond this, more cache is unlikely to be hit before it is stale.
const MAX_CACHED_CONTEXTS: usize = 64;
/// Pages that may be on their way to or from the disk for each snapshot that may be.
const STAGED_PAGES: usize = 32;

pub struct MeasuredTier {
    pub request: MemoryRequest,
    pub costs: MemoryCosts,
    pub shape: BatchShape,
    pub placement: Placement,
    pub repacked: usize,
    pub estimate: MemoryEstimate,
    /// The shortest context that will do.
    pub min_context: usize,
    pub snapshots: usize,
}

impl MeasuredTier {
    fn with(&self, context: usize, pages: usize, snapshot_bytes: usize) -> MemoryPlan {
        let Self { shape, placement, repacked, .. } = *self;
        let MemoryEstimate { weights, mapped, working, loading, device } = self.estimate;
        let [shared_weights, shared] =
            [device.weights, device.total].map(|bytes| self.beyond_dedicated(bytes));
        let (weights, working) = (weights + shared_weights, working + shared - shared_weights);
        let weights = if placement == Placement::Paged { weights - mapped } else { weights };
        let shared_pages = self.beyond_dedicated(device.total + pages * device.page) - shared;
        let (requests, page_bytes) =
            (context * self.costs.context_token, pages * (self.costs.page - device.page) + shared_pages);
        let serving = weights + working + page_bytes;
        let bytes = MemoryBreakdown {
            weights,
            mapped,
            working,
            process: self.costs.process + requests,
            pages: page_bytes,
            snapshots: snapshot_bytes,
            // Requests and snapshots may both be waiting while a released model loads again.
            peak: self.costs.process + requests + snapshot_bytes + serving.max(loading + shared),
            device: device.total + pages * device.page,
        };
        MemoryPlan { context, shape, pages, bytes, cache_is_cut: false, placement, repacked }
    }

    /// How many of these `bytes` on the GPU overflow its dedicated memory into the host's.
    fn beyond_dedicated(&self, bytes: usize) -> usize {
        let room = self.request.device;
        if room.is_shared() { bytes.saturating_sub(room.dedicated) } else { 0 }
    }

    /// How many pages fit in the dedicated part of memory that is partly shared.
    fn carved_out_pages(&self) -> usize {
        let (room, device) = (self.request.device, self.estimate.device);
        let spare = if room.is_shared() { room.dedicated.saturating_sub(device.total) } else { 0 };
        spare.checked_div(device.page).unwrap_or(0)
    }

    /// The host memory that a page takes once the dedicated memory is full.
    fn page_on_host(&self) -> usize {
        self.costs.page - if self.request.device.is_shared() { 0 } else { self.estimate.device.page }
    }

    /// The most pages that the GPU has room for.
    pub fn most_pages(&self) -> usize {
        let OnDevice { total, page, most_pages, .. } = self.estimate.device;
        let Some(room) = self.request.device.limit.checked_sub(total) else { return 0 };
        room.checked_div(page).into_iter().chain(most_pages).min().unwrap_or(usize::MAX)
    }

    pub fn fits(&self, context: usize) -> bool {
        let plan = self.minimal(context);
        plan.bytes.peak <= self.request.limit && plan.pages <= self.most_pages()
    }

    /// The plan with the smallest cache that the tier allows.
    pub fn minimal(&self, context: usize) -> MemoryPlan {
        let staged = if self.request.has_disk { STAGED_PAGES * self.costs.page } else { 0 };
        let snapshot_bytes = self.snapshots * (self.costs.snapshot + staged);
        self.with(context, context.div_ceil(PAGE_TOKENS), snapshot_bytes)
    }

    /// The longest context that fits, up to the one requested.
    pub fn longest_context(&self) -> Option<usize> {
        let (mut fitting, mut too_long) = (0, self.request.context + 1);
        while fitting + 1 < too_long {
            let context = fitting.midpoint(too_long);
            *if self.fits(context) { &mut fitting } else { &mut too_long } = context;
        }
        (fitting > 0).then_some(fitting)
    }

    /// Gives the spare memory to the cache: half to snapshots and half to KV pages, each taking what the
    /// other cannot use.
    pub fn fill(&self, context: usize) -> MemoryPlan {
        let minimal @ MemoryPlan { pages, .. } = self.minimal(context);
        let (page, snapshot, device) = (self.page_on_host(), self.costs.snapshot, self.estimate.device);
        let usual_on_device = AUTO_CACHE_BYTES.max(device.weights).checked_div(device.page);
        let useful_pages = (pages * (MAX_CACHED_CONTEXTS.max(self.shape.sequences) - 1))
            .min(usual_on_device.filter(|_| self.request.limit_is_auto).unwrap_or(usize::MAX));
        let useful_pages = useful_pages.min(self.most_pages() - pages);
        // Pages in an APU's carve-out cost the host only their records, so they come first.
        let records = (self.request.limit - minimal.bytes.peak).checked_div(self.costs.page - device.page);
        let own_pages = self
            .carved_out_pages()
            .saturating_sub(pages)
            .min(useful_pages)
            .min(records.unwrap_or(usize::MAX));
        let bytes = self.with(context, pages + own_pages, minimal.bytes.snapshots).bytes;
        let page_room = page * (useful_pages - own_pages);
        // Without recurrent state, the snapshots' memory holds only pages staged for the disk.
        let staging_room =
            if self.request.has_disk { (pages * self.costs.page).min(AUTO_CACHE_BYTES / 8) } else { 0 };
        let snapshot_room = (MAX_ENTRIES - self.snapshots) * snapshot + staging_room;
        let usual = AUTO_CACHE_BYTES.max(bytes.weights).min(page_room + snapshot_room);

        let used = bytes.weights + bytes.working + bytes.process + bytes.pages + bytes.snapshots;
        let left = self.request.limit - used;
        let spare = if self.request.limit_is_auto { left.min(usual) } else { left };
        let for_snapshots = (spare / 2).max(spare.saturating_sub(page_room)).min(snapshot_room);
        let for_snapshots = for_snapshots.min(self.request.limit - bytes.peak);
        let for_snapshots = for_snapshots - for_snapshots.checked_rem(snapshot).unwrap_or(0);
        let more_pages = (spare - for_snapshots).min(page_room).checked_div(page).unwrap_or(0);
        let plan = self.with(context, pages + own_pages + more_pages, bytes.snapshots + for_snapshots);
        MemoryPlan { cache_is_cut: left < usual, ..plan }
    }
}
