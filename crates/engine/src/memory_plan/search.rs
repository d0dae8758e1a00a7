//! Tries the placements of the weights, and the tiers within each, until one fits.

use riffle_model::MemoryEstimate;

use super::measured::Measured;
use super::{BatchShape, MemoryCosts, MemoryPlan, MemoryRequest, Placement, Shortfall};

/// The ways to run, from the best to the smallest. The first that has room for its context is taken.
const TIERS: [Tier; 6] = [
    Tier {
        context: 32 << 10,
        sequences: usize::MAX,
        rows: usize::MAX,
        speculative_rows: usize::MAX,
        snapshots: 4,
    },
    Tier { context: 16 << 10, sequences: 4, rows: 256, speculative_rows: 8, snapshots: 4 },
    Tier { context: 8 << 10, sequences: 2, rows: 128, speculative_rows: 8, snapshots: 2 },
    Tier { context: 4 << 10, sequences: 1, rows: 128, speculative_rows: 8, snapshots: 2 },
    Tier { context: 2 << 10, sequences: 1, rows: 64, speculative_rows: 8, snapshots: 1 },
    Tier { context: 256, sequences: 1, rows: 32, speculative_rows: 0, snapshots: 0 },
];

/// The least context and snapshots, and the most sequences and rows.
struct Tier {
    context: usize,
    sequences: usize,
    rows: usize,
    speculative_rows: usize,
    snapshots: usize,
}

/// The best tier once room comes at the price of repacking. Those above it would cost too much speed.
const FRUGAL_TIER: usize = 2;

impl MemoryPlan {
    /// `demand` measures the model with no pages, and with that many matrices repacked.
    pub fn new<E>(
        wishes: MemoryRequest,
        costs: MemoryCosts,
        demand: impl FnMut(BatchShape, usize) -> Result<MemoryEstimate, E>,
    ) -> Result<Result<Self, Shortfall>, E> {
        let shortfall = Shortfall { least_limit: None, longest_context: None };
        let (mut search, MemoryRequest { limit, repack, .. }) =
            (Search { wishes, costs, demand, shortfall }, wishes);
        if let Some((measured, longest)) = search.first(&TIERS, Placement::Whole, limit)? {
            return Ok(Ok(measured.fill(longest)));
        }
        if let Some((measured, _)) = search.first(&TIERS[FRUGAL_TIER..], Placement::Mapped, limit)? {
            return search.repack(measured, repack.all).map(Ok);
        }
        // Advice names a limit of the user's, under which nothing is paged.
        let shortfall = search.shortfall;
        if wishes.limit_is_auto {
            // The file's pages get half if they can. Experts stay there, so that the busiest are resident.
            let smallest = &TIERS[TIERS.len() - 1..];
            for (tiers, limit, most) in [(&TIERS[..], limit / 2, repack.dense), (smallest, limit, 0)] {
                if let Some((measured, _)) = search.first(tiers, Placement::Paged, limit)? {
                    return search.repack(measured, most).map(Ok);
                }
            }
        }
        Ok(Err(shortfall))
    }
}

struct Search<F> {
    wishes: MemoryRequest,
    costs: MemoryCosts,
    demand: F,
    /// Of all that has been tried.
    shortfall: Shortfall,
}

impl<E, F: FnMut(BatchShape, usize) -> Result<MemoryEstimate, E>> Search<F> {
    /// The first tier that has room for its context, and the longest context that it has room for.
    fn first(
        &mut self,
        tiers: &[Tier],
        placement: Placement,
        limit: usize,
    ) -> Result<Option<(Measured, usize)>, E> {
        let (wishes, costs) = (MemoryRequest { limit, ..self.wishes }, self.costs);
        let repacked = if placement == Placement::Whole { wishes.repack.all } else { 0 };
        for tier in tiers {
            let shape = BatchShape {
                sequences: tier.sequences.min(wishes.shape.sequences),
                rows: tier.rows.min(wishes.shape.rows),
                speculative_rows: tier.speculative_rows.min(wishes.shape.speculative_rows),
            };
            let least =
                if wishes.context_is_auto { tier.context.min(wishes.context) } else { wishes.context };
            let (demand, snapshots) = ((self.demand)(shape, repacked)?, tier.snapshots);
            let measured = Measured { wishes, costs, shape, placement, repacked, demand, least, snapshots };
            let longest = measured.longest_context();
            if let Some(context) = longest.filter(|&context| context >= least) {
                return Ok(Some((measured, context)));
            }
            let bare = measured.bare(least);
            let enough = (bare.pages <= measured.most_pages()).then_some(bare.bytes.peak);
            self.shortfall.least_limit = self.shortfall.least_limit.into_iter().chain(enough).min();
            self.shortfall.longest_context = self.shortfall.longest_context.max(longest);
        }
        Ok(None)
    }

    /// Spends what a tier's least context and cache leave on repacking, up to `most` matrices.
    fn repack(&mut self, mut measured: Measured, most: usize) -> Result<MemoryPlan, E> {
        let mut too_many = most + 1;
        while measured.repacked + 1 < too_many {
            let repacked = measured.repacked.midpoint(too_many);
            let next = Measured { repacked, demand: (self.demand)(measured.shape, repacked)?, ..measured };
            if next.fits(next.least) {
                measured = next;
            } else {
                too_many = repacked;
            }
        }
        Ok(MemoryPlan { cache_is_cut: true, ..measured.bare(measured.least) })
    }
}
