use std::convert::Infallible;

use riffle_model::MemoryEstimate;
use riffle_ops::{OnDevice, PAGE_TOKENS};

use super::*;

const MIB: usize = 1 << 20;
const K: usize = 1024;
/// Round numbers near those of a 27B hybrid. A whole context's pages take 8192 MiB.
const COSTS: MemoryCosts =
    MemoryCosts { process: 200 * MIB, context_token: 0, page: MIB, snapshot: 150 * MIB };
const REQUEST: MemoryRequest = MemoryRequest {
    limit: 0,
    limit_is_auto: true,
    context: 256 * K,
    context_is_auto: true,
    shape: BatchShape { sequences: 4, rows: 512, speculative_rows: 0 },
    has_disk: false,
    repack: Repackable { all: 100, dense: 10 },
    device: DeviceBudget { limit: 0, dedicated: 0 },
};

/// Converted at load, so none of it can stay mapped.
fn large(shape: BatchShape, _: usize) -> MemoryEstimate {
    MemoryEstimate {
        weights: 16_000 * MIB,
        mapped: 0,
        working: (150 * shape.sequences + shape.rows) * MIB,
        loading: 16_100 * MIB,
        ..MemoryEstimate::default()
    }
}

fn small(_: BatchShape, _: usize) -> MemoryEstimate {
    MemoryEstimate {
        weights: 500 * MIB,
        mapped: 0,
        working: 100 * MIB,
        loading: 1000 * MIB,
        ..MemoryEstimate::default()
    }
}

/// A hundred matrices, each 100 MiB in the file and 160 MiB repacked.
fn growing(shape: BatchShape, repacked: usize) -> MemoryEstimate {
    let (packed, mapped) = (160 * repacked * MIB, 100 * (100 - repacked) * MIB);
    MemoryEstimate { weights: packed + mapped, mapped, loading: packed + 100 * MIB, ..large(shape, 0) }
}

fn plan(
    request: MemoryRequest,
    costs: MemoryCosts,
    model: fn(BatchShape, usize) -> MemoryEstimate,
) -> Result<MemoryPlan, Shortfall> {
    MemoryPlan::new(request, costs, |shape, repacked| Ok::<_, Infallible>(model(shape, repacked))).unwrap()
}

fn within(mebibytes: usize) -> MemoryRequest {
    MemoryRequest { limit: mebibytes * MIB, ..REQUEST }
}

#[test]
fn the_cache_shrinks_first_then_the_context_with_sequences_and_rows() {
    for (limit, context, sequences, rows, pages, snapshots, cache_is_cut) in [
        (120_000, 256 * K, 4, 512, 16_242, 57, false),
        (42_104, 256 * K, 4, 512, 16_242, 57, false),
        (42_054, 256 * K, 4, 512, 16_192, 57, true),
        (26_104, 256 * K, 4, 512, 8192, 4, true),
        (26_103, 256 * K - 32, 4, 512, 8191, 4, true),
        (18_936, 32 * K, 4, 512, 1024, 4, true),
        (18_168, 16 * K, 4, 256, 512, 4, true),
        (17_184, 8 * K, 2, 128, 256, 2, true),
        (16_906, 4 * K, 1, 128, 128, 2, true),
        (16_628, 2 * K, 1, 64, 64, 1, true),
        (16_390, 256, 1, 32, 8, 0, true),
    ] {
        let plan = plan(within(limit), COSTS, large).unwrap();
        assert_eq!(
            (plan.context, plan.shape, plan.pages, plan.bytes.snapshots, plan.cache_is_cut),
            (
                context,
                BatchShape { sequences, rows, speculative_rows: 0 },
                pages,
                snapshots * COSTS.snapshot,
                cache_is_cut
            ),
            "{limit}"
        );
    }
}

#[test]
fn room_for_speculation_shrinks_with_the_sequences_and_goes_last() {
    let shape = BatchShape { speculative_rows: BatchShape::SPECULATIVE_ROWS, ..REQUEST.shape };
    for (limit, expected) in [(18_936, (32, 16)), (18_168, (32, 8)), (16_628, (8, 8)), (16_390, (1, 0))] {
        let capacity =
            plan(MemoryRequest { shape, ..within(limit) }, COSTS, large).unwrap().shape.capacity(1);
        assert_eq!((capacity.outputs, capacity.speculative_rows), expected);
    }
    assert_eq!(REQUEST.shape.capacity(1).outputs, 4);
}

#[test]
fn a_context_that_was_asked_for_is_kept_or_refused() {
    let request = |limit| MemoryRequest { context: 100_000, context_is_auto: false, ..within(limit) };
    let tight = plan(request(19_507), COSTS, large).unwrap();
    assert_eq!(
        (tight.context, tight.pages, tight.shape),
        (100_000, 3125, BatchShape { sequences: 1, rows: 32, speculative_rows: 0 })
    );
    for (limit, longest_context) in [(19_506, Some(99_968)), (16_383, Some(32)), (16_382, None), (0, None)] {
        let shortfall = Shortfall { least_limit: Some(19_507 * MIB), longest_context };
        assert_eq!(plan(request(limit), COSTS, large), Err(shortfall));
    }
}

#[test]
fn a_small_model_takes_all_of_a_limit_only_if_the_user_chose_it() {
    let costs = MemoryCosts { page: MIB / 4, snapshot: 20 * MIB, ..COSTS };
    let peak = |request| plan(request, costs, small).unwrap().bytes.peak / MIB;
    assert_eq!(peak(within(64_000)), 800 + 2048 + 80 + 2048);
    assert_eq!(peak(MemoryRequest { limit_is_auto: false, ..within(64_000) }), 64_000);
    assert_eq!(
        peak(MemoryRequest { limit_is_auto: false, context: K, ..within(64_000) }),
        800 + 512 + 20 * 256
    );
}

#[test]
fn without_recurrent_state_the_snapshots_share_is_only_for_the_disk() {
    let costs = MemoryCosts { snapshot: 0, ..COSTS };
    let snapshots =
        |has_disk| plan(MemoryRequest { has_disk, ..within(64_000) }, costs, small).unwrap().bytes.snapshots;
    assert_eq!((snapshots(false), snapshots(true)), (0, (128 + 256) * MIB));
}

#[test]
fn loading_must_fit_too_even_beside_the_snapshots() {
    let tight = plan(
        MemoryRequest { context: K, ..within(1900) },
        MemoryCosts { snapshot: 670 * MIB / 4, ..COSTS },
        small,
    )
    .unwrap();
    assert_eq!((tight.bytes.snapshots, tight.pages, tight.bytes.peak), (670 * MIB, 430, 1900 * MIB));
    assert_eq!(
        plan(within(1199), COSTS, small),
        Err(Shortfall { least_limit: Some(1200 * MIB), longest_context: None })
    );
}

#[test]
fn weights_are_repacked_if_they_fit_then_left_mapped_then_paged() {
    use Placement::*;
    for (limit, placement, repacked, context, weights) in [
        (40_000, Whole, 100, 256 * K, 16_000),
        (16_390, Whole, 100, 256, 16_000),
        (16_389, Mapped, 86, 8 * K, 15_160),
        (11_244, Mapped, 1, 8 * K, 10_060),
        (11_243, Mapped, 0, 8 * K, 10_000),
        (10_390, Mapped, 0, 256, 10_000),
        (10_389, Paged, 10, 32 * K, 1600),
        (7000, Paged, 3, 32 * K, 480),
        (390, Paged, 0, 256, 0),
    ] {
        let plan = plan(within(limit), COSTS, growing).unwrap();
        assert_eq!(
            (plan.placement, plan.repacked, plan.context, plan.bytes.weights / MIB, plan.bytes.mapped / MIB),
            (placement, repacked, context, weights, 100 * (100 - repacked)),
            "{limit}"
        );
    }
}

#[test]
fn nothing_is_paged_under_a_limit_that_the_user_chose() {
    let chosen = |limit| plan(MemoryRequest { limit_is_auto: false, ..within(limit) }, COSTS, growing);
    assert_eq!(chosen(10_390).unwrap().placement, Placement::Mapped);
    assert_eq!(
        chosen(10_389),
        Err(Shortfall { least_limit: Some(10_390 * MIB), longest_context: Some(224) })
    );
    let hopeless = plan(within(389), COSTS, growing);
    assert_eq!(hopeless, Err(Shortfall { least_limit: Some(10_390 * MIB), longest_context: None }));
}

#[test]
fn a_context_that_was_asked_for_comes_before_repacking() {
    let plan =
        plan(MemoryRequest { context: 64 * K, context_is_auto: false, ..within(17_000) }, COSTS, growing);
    let MemoryPlan { placement, repacked, context, .. } = plan.unwrap();
    assert_eq!((placement, repacked, context), (Placement::Mapped, 67, 64 * K));
}

#[test]
fn with_nothing_to_repack_the_mapped_weights_are_charged_while_they_fit() {
    for (limit, placement, weights) in [(40_000, Placement::Whole, 10_000), (10_389, Placement::Paged, 0)] {
        let plan =
            plan(MemoryRequest { repack: Repackable::default(), ..within(limit) }, COSTS, growing).unwrap();
        assert_eq!((plan.placement, plan.repacked, plan.bytes.weights / MIB), (placement, 0, weights));
    }
}

#[test]
fn every_plan_fits_and_every_piece_of_advice_works() {
    let costs = MemoryCosts { context_token: 900, ..COSTS };
    let all_costs = [costs, MemoryCosts { snapshot: 0, ..costs }, MemoryCosts { page: 0, ..costs }];
    let contexts = [(256 * K, true), (100, true), (50_001, false), (2, false)];
    for (costs, (context, context_is_auto)) in all_costs.into_iter().flat_map(|c| contexts.map(|x| (c, x))) {
        for limit in (0..30_000).step_by(37) {
            let (has_disk, limit_is_auto) = (limit % 2 == 0, limit % 3 == 0);
            let model = if limit % 5 < 2 { large } else { growing };
            let request =
                MemoryRequest { context, context_is_auto, has_disk, limit_is_auto, ..within(limit) };
            let fits =
                |request| plan(MemoryRequest { limit_is_auto: false, ..request }, costs, model).is_ok();
            match plan(request, costs, model) {
                Ok(MemoryPlan { context: planned, pages, bytes, .. }) => {
                    let sum = bytes.weights + bytes.working + bytes.process + bytes.pages + bytes.snapshots;
                    assert!(
                        sum <= bytes.peak && bytes.peak <= request.limit && pages * PAGE_TOKENS >= planned
                    );
                    assert!(planned == context || context_is_auto && planned < context);
                }
                Err(Shortfall { least_limit, longest_context }) => {
                    let limit = least_limit.unwrap();
                    assert!(
                        fits(MemoryRequest { limit, ..request })
                            && !fits(MemoryRequest { limit: limit - 1, ..request })
                    );
                    let exactly =
                        |context| fits(MemoryRequest { context, context_is_auto: false, ..request });
                    assert!(longest_context.is_none_or(|longest| exactly(longest) && !exactly(longest + 1)));
                }
            }
        }
    }
}

/// `large` on a GPU, with only the lists of its pages left on the host.
fn on_gpu(shape: BatchShape, _: usize) -> MemoryEstimate {
    let MemoryEstimate { weights, working, .. } = large(shape, 0);
    let device = OnDevice { weights, total: weights + working, page: MIB - 512, most_pages: Some(10_000) };
    MemoryEstimate { loading: 100 * MIB, device, ..MemoryEstimate::default() }
}

fn with_gpu(host: usize, device: usize, is_shared: bool) -> MemoryRequest {
    MemoryRequest {
        device: DeviceBudget { limit: device * MIB, dedicated: if is_shared { 0 } else { usize::MAX } },
        ..within(host)
    }
}

#[test]
fn a_gpu_with_its_own_memory_sets_the_context_and_the_host_holds_the_snapshots() {
    for (device, context, rows, pages) in
        [(80_000, 256 * K, 512, 10_000), (19_111, 64_000 - 32, 512, 1999), (17_400, 17_408, 256, 544)]
    {
        let plan = plan(with_gpu(4000, device, false), COSTS, on_gpu).unwrap();
        assert_eq!((plan.context, plan.shape.rows, plan.pages), (context, rows, pages), "{device}");
        assert!(plan.bytes.device <= device * MIB && plan.bytes.peak <= 4000 * MIB);
        assert!(plan.bytes.snapshots >= 12 * COSTS.snapshot && plan.bytes.weights == 0);
    }
}

#[test]
fn shared_memory_counts_against_both_limits() {
    let alone = plan(within(18_936), COSTS, large).unwrap();
    let shared = plan(with_gpu(18_936, 80_000, true), COSTS, on_gpu).unwrap();
    assert_eq!(
        (shared.context, shared.pages, shared.bytes.peak),
        (alone.context, alone.pages, alone.bytes.peak)
    );
    assert_eq!(plan(with_gpu(80_000, 17_400, true), COSTS, on_gpu).unwrap().context, 17_408);
}

#[test]
fn only_what_overflows_a_carve_out_counts_against_the_host() {
    let with_carve_out = |host, dedicated: usize| {
        let device = DeviceBudget { limit: 80_000 * MIB, dedicated: dedicated * MIB };
        plan(MemoryRequest { device, ..within(host) }, COSTS, on_gpu).unwrap()
    };
    let shared = plan(with_gpu(18_936, 80_000, true), COSTS, on_gpu).unwrap();
    let partly = with_carve_out(8936, 10_000);
    assert_eq!((partly.context, partly.bytes.peak + 10_000 * MIB), (shared.context, shared.bytes.peak));
    let mostly = with_carve_out(4000, 79_000);
    // As on a card of that size.
    assert_eq!((mostly.context, mostly.pages), (256 * K, 10_000));
    assert!(mostly.bytes.weights == 0 && mostly.bytes.peak <= 4000 * MIB);
}

#[test]
fn a_gpu_that_is_too_small_is_not_helped_by_a_larger_limit() {
    let outcome = plan(with_gpu(80_000, 16_000, false), COSTS, on_gpu);
    assert_eq!(outcome, Err(Shortfall { least_limit: None, longest_context: None }));
}
