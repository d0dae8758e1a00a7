//! Tries the placements of the weights, and the tiers within each, until one fits.

use riffle_model::MemoryEstimate;

use super::measured::MeasuredTier;
use super::{BatchShape, MemoryCosts, MemoryPlan, MemoryRequest, Placement, Shortfall};

/// The ways to run, from the best to the smallest. The first that has room for its context is taken.
const TIERS: [SizeTier; 6] = [
    SizeTier {
        context: 32 << 10,
        sequences: usize::MAX,
        rows: usize::MAX,
        speculative_rows: usize::MAX,
        snapshots: 4,
    },
    SizeTier { context: 16 << 10, sequences: 4, rows: 256, speculative_rows: 8, snapshots: 4 },
    SizeTier { context: 8 << 10, sequences: 2, rows: 128, speculative_rows: 8, snapshots: 2 },
    SizeTier { context: 4 << 10, sequences: 1, rows: 128, speculative_rows: 8, snapshots: 2 },
    SizeTier { context: 2 << 10, sequences: 1, rows: 64, speculative_rows: 8, snapshots: 1 },
    SizeTier { context: 256, sequences: 1, rows: 32, speculative_rows: 0, snapshots: 0 },
];

/// The least context and snapshots, and the most sequences and rows.
struct SizeTier {
    context: usize,
    sequences: usize,
    rows: usize,
    speculative_rows: usize,
    snapshots: usize,
}

/// The first tier to try once weights must stay mapped. Larger tiers would leave so many unpacked as to cost
/// too much speed.
const FRUGAL_TIER: usize = 2;

impl MemoryPlan {
    /// `estimate` measures the model with no pages, and with that many matrices repacked.
    pub fn new<E>(
        request: MemoryRequest,
        costs: MemoryCosts,
        estimate: impl FnMut(BatchShape, usize) -> Result<MemoryEstimate, E>,
    ) -> Result<Result<Self, Shortfall>, E> {
        let shortfall = Shortfall { least_limit: None, longest_context: None };
        let (mut search, MemoryRequest { limit, repack, .. }) =
            (Search { request, costs, estimate, shortfall }, request);
        if let Some((measured, longest)) = search.first(&TIERS, Placement::Whole, limit)? {
            return Ok(Ok(measured.fill(longest)));
        }
        if let Some((measured, _)) = search.first(&TIERS[FRUGAL_TIER..], Placement::Mapped, limit)? {
            return search.repack(measured, repack.all).map(Ok);
        }
        // Advice names a limit of the user's, under which nothing is paged.
        let shortfall = search.shortfall;
        if request.limit_is_auto {
            // The mapped file gets half of the limit if it can. Experts stay mapped, so that the busiest stay
            // resident.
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
    request: MemoryRequest,
    costs: MemoryCosts,
    estimate: F,
    /// The best advice from all the tiers tried so far.
    shortfall: Shortfall,
}

impl<E, F: FnMut(BatchShape, usize) -> Result<MemoryEstimate, E>> Search<F> {
    /// The first tier that has room for its context, and the longest context that it has room for.
    fn first(
        &mut self,
        tiers: &[SizeTier],
        placement: Placement,
        limit: usize,
    ) -> Result<Option<(MeasuredTier, usize)>, E> {
        let (request, costs) = (MemoryRequest { limit, ..self.request }, self.costs);
        let repacked = if placement == Placement::Whole { request.repack.all } else { 0 };
        for tier in tiers {
            let shape = BatchShape {
                sequences: tier.sequences.min(request.shape.sequences),
                rows: tier.rows.min(request.shape.rows),
                speculative_rows: tier.speculative_rows.min(request.shape.speculative_rows),
            };
            let min_context =
                if request.context_is_auto { tier.context.min(request.context) } else { request.context };
            let (estimate, snapshots) = ((self.estimate)(shape, repacked)?, tier.snapshots);
            let measured =
                MeasuredTier { request, costs, shape, placement, repacked, estimate, min_context, snapshots };
            let longest = measured.longest_context();
            if let Some(context) = longest.filter(|&context| context >= min_context) {
                return Ok(Some((measured, context)));
            }
            let minimal = measured.minimal(min_context);
            let enough = (minimal.pages <= measured.most_pages()).then_some(minimal.bytes.peak);
            self.shortfall.least_limit = self.shortfall.least_limit.into_iter().chain(enough).min();
            self.shortfall.longest_context = self.shortfall.longest_context.max(longest);
        }
        Ok(None)
    }

    /// Spends the memory left by a tier's least context and cache on repacking up to `most` matrices.
    fn repack(&mut self, mut measured: MeasuredTier, most: usize) -> Result<MemoryPlan, E> {
        let mut too_many = most + 1;
        while measured.repacked + 1 < too_many {
            let repacked = measured.repacked.midpoint(too_many);
            let next =
                MeasuredTier { repacked, estimate: (self.estimate)(measured.shape, repacked)?, ..measured };
            if next.fits(next.min_context) {
                measured = next;
            } else {
                too_many = repacked;
            }
        }
        Ok(MemoryPlan { cache_is_cut: true, ..measured.minimal(measured.min_context) })
    }
}
