use std::convert::Infallible;

use super::*;

const MIB: usize = 1 << 20;
const K: usize = 1024;
/// Round numbers near those of a 27B hybrid. A whole context's pages take 8192 MiB.
const COSTS: Costs =
    Costs { process: 200 * MIB, context_token: 0, page: MIB, snapshot: 150 * MIB, conversion: 0 };
const WISHES: Wishes = Wishes {
    limit: 0,
    limit_is_auto: true,
    context: 256 * K,
    context_is_auto: true,
    shape: Shape { lanes: 4, rows: 512, tape_rows: 0 },
    has_disk: false,
};

fn large(shape: Shape) -> Demand {
    Demand { weights: 16_000 * MIB, working: (150 * shape.lanes + shape.rows) * MIB, loading: 16_100 * MIB }
}

fn small(_: Shape) -> Demand {
    Demand { weights: 500 * MIB, working: 100 * MIB, loading: 1000 * MIB }
}

fn plan(wishes: Wishes, costs: Costs, model: fn(Shape) -> Demand) -> Result<MemoryPlan, Shortfall> {
    MemoryPlan::new(wishes, costs, |shape| Ok::<_, Infallible>(model(shape))).unwrap()
}

fn within(mebibytes: usize) -> Wishes {
    Wishes { limit: mebibytes * MIB, ..WISHES }
}

#[test]
fn the_cache_shrinks_first_then_the_context_with_lanes_and_rows() {
    for (limit, context, lanes, rows, pages, snapshots, cache_is_cut) in [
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
            (context, Shape { lanes, rows, tape_rows: 0 }, pages, snapshots * COSTS.snapshot, cache_is_cut),
            "{limit}"
        );
    }
}

#[test]
fn room_for_speculation_shrinks_with_the_lanes_and_goes_last() {
    let shape = Shape { tape_rows: Shape::TAPE_ROWS, ..WISHES.shape };
    for (limit, expected) in [(18_936, (32, 16)), (18_168, (32, 8)), (16_628, (8, 8)), (16_390, (1, 0))] {
        let capacity = plan(Wishes { shape, ..within(limit) }, COSTS, large).unwrap().shape.capacity(1);
        assert_eq!((capacity.outputs, capacity.tape_rows), expected);
    }
    assert_eq!(WISHES.shape.capacity(1).outputs, 4);
}

#[test]
fn a_context_that_was_asked_for_is_kept_or_refused() {
    let wishes = |limit| Wishes { context: 100_000, context_is_auto: false, ..within(limit) };
    let tight = plan(wishes(19_507), COSTS, large).unwrap();
    assert_eq!(
        (tight.context, tight.pages, tight.shape),
        (100_000, 3125, Shape { lanes: 1, rows: 32, tape_rows: 0 })
    );
    for (limit, longest_context) in [(19_506, Some(99_968)), (16_383, Some(32)), (16_382, None), (0, None)] {
        let shortfall = Shortfall { least_limit: 19_507 * MIB, longest_context };
        assert_eq!(plan(wishes(limit), COSTS, large), Err(shortfall));
    }
}

#[test]
fn a_small_model_takes_all_of_a_limit_only_if_the_user_chose_it() {
    let costs = Costs { page: MIB / 4, snapshot: 20 * MIB, ..COSTS };
    let peak = |wishes| plan(wishes, costs, small).unwrap().bytes.peak / MIB;
    assert_eq!(peak(within(64_000)), 800 + 2048 + 80 + 2048);
    assert_eq!(peak(Wishes { limit_is_auto: false, ..within(64_000) }), 64_000);
    assert_eq!(peak(Wishes { limit_is_auto: false, context: K, ..within(64_000) }), 800 + 512 + 20 * 256);
}

#[test]
fn without_recurrent_state_the_snapshots_share_is_only_for_the_disk() {
    let costs = Costs { snapshot: 0, ..COSTS };
    let snapshots =
        |has_disk| plan(Wishes { has_disk, ..within(64_000) }, costs, small).unwrap().bytes.snapshots;
    assert_eq!((snapshots(false), snapshots(true)), (0, (128 + 256) * MIB));
}

#[test]
fn loading_must_fit_too_even_beside_the_snapshots() {
    let tight =
        plan(Wishes { context: K, ..within(1900) }, Costs { conversion: 70 * MIB, ..COSTS }, small).unwrap();
    assert_eq!((tight.bytes.snapshots, tight.pages, tight.bytes.peak), (670 * MIB, 430, 1900 * MIB));
    assert_eq!(
        plan(within(1199), COSTS, small),
        Err(Shortfall { least_limit: 1200 * MIB, longest_context: None })
    );
}

#[test]
fn every_plan_fits_and_every_piece_of_advice_works() {
    let costs = Costs { context_token: 900, ..COSTS };
    let all_costs = [costs, Costs { snapshot: 0, ..costs }, Costs { page: 0, ..costs }];
    let contexts = [(256 * K, true), (100, true), (50_001, false), (2, false)];
    for (costs, (context, context_is_auto)) in all_costs.into_iter().flat_map(|c| contexts.map(|x| (c, x))) {
        for limit in (16_000..30_000).step_by(37) {
            let (has_disk, limit_is_auto) = (limit % 2 == 0, limit % 3 == 0);
            let wishes = Wishes { context, context_is_auto, has_disk, limit_is_auto, ..within(limit) };
            let fits = |wishes| plan(wishes, costs, large).is_ok();
            match plan(wishes, costs, large) {
                Ok(MemoryPlan { context: planned, pages, bytes, .. }) => {
                    let sum = bytes.weights + bytes.working + bytes.process + bytes.pages + bytes.snapshots;
                    assert!(
                        sum <= bytes.peak && bytes.peak <= wishes.limit && pages * PAGE_TOKENS >= planned
                    );
                    assert!(planned == context || context_is_auto && planned < context);
                }
                Err(Shortfall { least_limit: limit, longest_context }) => {
                    assert!(fits(Wishes { limit, ..wishes }) && !fits(Wishes { limit: limit - 1, ..wishes }));
                    let exactly = |context| fits(Wishes { context, context_is_auto: false, ..wishes });
                    assert!(longest_context.is_none_or(|longest| exactly(longest) && !exactly(longest + 1)));
                }
            }
        }
    }
}
