//! The controller against the simulated clocks of several machines.

use riffle_model::DraftShape;
use riffle_ops::Result;

use super::harness::{BLOCK_DRAFT, SEQUENTIAL_DRAFT, Script, Setup, VOCABULARY, text};
use super::machine::{AVX2, AVX512, GPU, Machine};
use crate::testing::chaotic_logits;
use crate::{Request, Speculation};

const MACHINES: [Machine; 3] = [AVX512, AVX2, GPU];
const PROMPT: usize = 200;

/// A number below 100 that depends on the whole sequence, and not as the model's logits do.
fn roll(sequence: &[u32]) -> usize {
    crate::test_rng::TestRng::new(
        sequence.iter().fold(7, |sum: u64, &token| sum.wrapping_mul(31) ^ u64::from(token)),
    )
    .below(100)
}

/// A draft that is the model for this percentage of tokens, and otherwise its opposite.
fn right<const PERCENT: usize>(sequence: &[u32], logits: &mut [f32]) -> Result<()> {
    chaotic_logits(sequence, logits)?;
    if roll(sequence) >= PERCENT {
        logits.iter_mut().for_each(|logit| *logit = -*logit);
    }
    Ok(())
}

fn right_only_later(sequence: &[u32], logits: &mut [f32]) -> Result<()> {
    if sequence.len() < PROMPT + 300 { right::<0>(sequence, logits) } else { right::<90>(sequence, logits) }
}

/// A model that repeats its prompt over and over, with an edit for every fifty tokens or so.
fn rewriting(sequence: &[u32], logits: &mut [f32]) -> Result<()> {
    chaotic_logits(sequence, logits)?;
    if roll(sequence) >= 2 {
        logits[sequence[sequence.len() % PROMPT] as usize % VOCABULARY] = 10.0;
    }
    Ok(())
}

fn setup(machine: Machine, draft: Option<(DraftShape, Script)>) -> Setup {
    let speculation = Speculation { ngrams: true, verify_all: false };
    Setup { machine: Some(machine), draft, speculation, speculative_rows: 16, ..Setup::default() }
}

/// The seconds that `sequences` replies take together, and those that the draft took.
fn seconds(setup: &Setup, sequences: usize, tokens: usize) -> (f64, f64) {
    let mut harness = setup.start();
    let _clients: Vec<_> =
        (0..sequences).map(|seed| harness.submit(Request::new(text(seed, PROMPT), tokens))).collect();
    harness.finish();
    let stats = harness.scheduler.stats();
    (stats.decode_seconds, stats.draft_seconds)
}

fn speed_up(setup: &Setup, sequences: usize, tokens: usize) -> f64 {
    seconds(&Setup { speculative_rows: 0, ..setup.clone() }, sequences, tokens).0
        / seconds(setup, sequences, tokens).0
}

/// The speed-up of always verifying whichever number of rows turns out best, from one source.
fn best_fixed(setup: &Setup, sequences: usize, tokens: usize) -> f64 {
    let speculation = Speculation { ngrams: setup.draft.is_none(), verify_all: true };
    let fixed = |speculative_rows| {
        speed_up(&Setup { speculative_rows, speculation, ..setup.clone() }, sequences, tokens)
    };
    [2, 3, 4, 6, 8, 12, 16].map(fixed).into_iter().fold(1.0, f64::max)
}

#[test]
fn it_comes_close_to_the_best_fixed_depth_for_each_machine_draft_and_load() {
    for machine in MACHINES {
        for (shape, draft_pass) in [(BLOCK_DRAFT, 0.25), (SEQUENTIAL_DRAFT, 0.12)] {
            for (script, sequences) in [(right::<85> as Script, 1), (right::<55>, 1), (right::<85>, 4)] {
                let setup = setup(Machine { draft_pass, ..machine }, Some((shape, script)));
                let (actual, best) = (speed_up(&setup, sequences, 800), best_fixed(&setup, sequences, 800));
                assert!(
                    actual > 0.97 && actual > 0.95 * best,
                    "{machine:?} {shape:?} {sequences}: {actual} of {best}"
                );
            }
        }
    }
}

#[test]
fn a_useless_draft_and_useless_ngrams_cost_under_three_percent() {
    for machine in MACHINES {
        let drafts = [SEQUENTIAL_DRAFT, BLOCK_DRAFT].map(|shape| Some((shape, right::<0> as Script)));
        for draft in drafts.into_iter().chain([None]) {
            for (draft_pass, sequences) in [(0.45, 1), (0.1, 1), (0.45, 3)] {
                let actual = speed_up(&setup(Machine { draft_pass, ..machine }, draft), sequences, 256);
                assert!(actual > 0.97, "{machine:?} {draft:?} {draft_pass} {sequences}: {actual}");
            }
        }
    }
}

#[test]
fn a_draft_that_was_given_up_on_is_taken_up_again() {
    let setup = setup(Machine { draft_pass: 0.2, ..GPU }, Some((BLOCK_DRAFT, right_only_later)));
    let actual = speed_up(&setup, 1, 2000);
    assert!(actual > 2.0, "{actual}");
}

#[test]
fn a_rewrite_is_copied_as_fast_as_by_the_best_fixed_depth_and_spares_the_draft() {
    for machine in MACHINES {
        let copying = Setup { script: rewriting, ..setup(machine, None) };
        let (actual, best) = (speed_up(&copying, 1, 600), best_fixed(&copying, 1, 600));
        assert!(actual > 1.8 && actual > 0.95 * best, "{machine:?}: {actual} of {best}");
    }
    let drafting = Setup { script: rewriting, ..setup(AVX512, Some((BLOCK_DRAFT, rewriting))) };
    let alone = Setup { speculation: Speculation::default(), ..drafting.clone() };
    assert!(seconds(&drafting, 1, 600).1 < seconds(&alone, 1, 600).1 * 0.7);
}
