//! Finds the deepest point that a request can resume from.

use riffle_ops::PAGE_TOKENS;

use super::chain::Chain;
use super::tier::Tier;
use super::{Cache, Lease};

/// Reading has a fixed cost, which a smaller gain over RAM does not repay.
const MIN_DISK_GAIN: usize = 32;

/// True only until the cache next changes.
#[derive(Clone, Copy, Default)]
pub struct Found {
    pub len: usize,
    pub(super) source: Source,
    /// How far cached keys and values match. Beyond `len` they are useless for want of a state.
    pub(super) matched: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Source {
    #[default]
    Nothing,
    Point(usize),
    Disk,
}

impl Found {
    pub fn is_on_disk(&self) -> bool {
        self.source == Source::Disk
    }
}

impl Cache {
    pub fn find(&self, lease: &Lease) -> Found {
        let mut found = Found::default();
        if !lease.is_cached || !self.can_save() {
            return found;
        }
        let last = lease.tokens().len() - 1;
        for (index, point) in self.points.iter().enumerate() {
            let shared = point.chain.shared(&lease.chain).min(last);
            found.matched = found.matched.max(shared);
            if shared > found.len && (shared == point.len() || point.snapshot.is_none()) {
                (found.len, found.source) = (shared, Source::Point(index));
            }
        }
        let Some(tier) = &self.tier else { return found };
        let chain = &lease.chain;
        let has_page = |index| self.has_page(tier, chain, index);
        let reach = (0..last / PAGE_TOKENS).take_while(|&index| has_page(index)).count() * PAGE_TOKENS;
        found.matched = found.matched.max(reach);
        // The disk has no index of points. Any length could be one, so each is tried, deepest first.
        let deepest = (reach + PAGE_TOKENS - 1).min(last).min(lease.disk_ceiling);
        let mut lengths = (found.len + MIN_DISK_GAIN..=deepest).rev();
        let is_point = |len: &usize| {
            let key = chain.key(*len);
            tier.has_state(&key) && (len.is_multiple_of(PAGE_TOKENS) || tier.has(&key))
        };
        if let Some(len) = lengths.find(is_point) {
            (found.len, found.source) = (len, Source::Disk);
        }
        found
    }

    /// How many pages running requests must give up before this one can start from `found`.
    pub fn shortfall(&self, lease: &Lease, found: Found) -> usize {
        let shared = self.resident(&lease.chain, found.len).filter(|&page| self.pages.is_running(page));
        (lease.tokens().len().div_ceil(PAGE_TOKENS) - shared.count()).saturating_sub(self.spare_pages())
    }

    /// Those of the full pages of the first `len` tokens that are in RAM, which are the first few.
    pub(super) fn resident(&self, chain: &Chain, len: usize) -> impl Iterator<Item = u32> {
        (0..len / PAGE_TOKENS).map_while(move |index| self.pages.find(&chain.page_key(index, len)))
    }

    fn has_page(&self, tier: &Tier, chain: &Chain, index: usize) -> bool {
        let key = chain.key((index + 1) * PAGE_TOKENS);
        self.pages.find(&key).is_some() || tier.has(&key)
    }
}
