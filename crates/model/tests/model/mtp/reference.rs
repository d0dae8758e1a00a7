//! Proposals against those of `speculators`' layers.

use riffle_model::Model;
use riffle_ops::{Backend, Place, Scalar, Step};

use super::golden::{Ask, DEPTH, Golden, TOLERANCE, ask};
use super::{NAMES, sources};
use crate::run::{self, cpu, load, place};

/// Slot 2 prefills in chunks and then checks drafts, keeping some of each. Slot 0 decodes beside it.
pub fn worst_error(golden: &Golden, model: &mut dyn Model) -> f32 {
    // An earlier sequence leaves its state in the slot.
    run::feed(model, &run::tokens(3, 9), place(0, 0));
    // An assistant has no keys to read before the first token, and proposes nothing.
    let wanted = if model.draft().unwrap().kind == "assistant" { 0 } else { DEPTH };
    let mut worst = golden.error(model, &[Ask { wanted, ..ask(0, 0) }]);
    let mut past = 0;
    for chunk in [1, 13, 6] {
        golden.feed(model, 2, past..past + chunk);
        past += chunk;
        worst = worst.max(golden.error(model, &[ask(2, past)]));
    }
    for (round, kept) in [2, 4, 1, 0, 3, 1, 4, 3].into_iter().enumerate() {
        let mut drafted = golden.tokens[past..past + 4].to_vec();
        drafted[kept..].iter_mut().for_each(|token| *token = (*token + 1) % 50);
        let mut step = Step::default();
        golden.push(&mut step, &golden.tokens[round..=round], place(0, round));
        golden.push(&mut step, &drafted, Place { speculative: true, ..place(2, past) });
        run::forward(model, &step);
        model.commit(2, kept);
        past += kept;
        worst = worst.max(golden.error(model, &[ask(2, past), ask(0, round + 1)]));
    }
    worst
}

fn matches_from_every_source<B: Backend>(backend: impl Fn() -> B) {
    for name in NAMES {
        for (source, spec) in sources(name) {
            let error = worst_error(&Golden::of(name, &spec), &mut *load(&spec, backend()));
            println!("{error:.1e} {source}");
            assert!(error < TOLERANCE, "{source} is off by {error}");
        }
    }
}

#[test]
fn scalar_matches_speculators() {
    matches_from_every_source(|| Scalar);
}

#[test]
fn cpu_matches_speculators() {
    matches_from_every_source(|| cpu(2));
}

#[test]
fn a_span_ends_when_told_or_out_of_rows_and_the_others_go_on() {
    for (source, spec) in sources("mtp-moe") {
        let (golden, mut model) = (Golden::of("mtp-moe", &spec), load(&spec, cpu(2)));
        let [a, b, c] = [ask(0, 31), ask(1, 5), ask(2, 17)];
        [a, b, c].iter().for_each(|ask| golden.feed(&mut *model, ask.slot, 0..ask.anchor));
        for asks in [
            [Ask { wanted: 1, ..a }, Ask { wanted: 2, ..b }, c],
            [Ask { rows: 1, ..a }, Ask { rows: 8, ..b }, Ask { rows: 3, ..c }],
            [c, Ask { rows: 2, ..b }, a],
            [a, b, c].map(|ask| Ask { rows: 1, ..ask }),
        ] {
            assert!(golden.error(&mut *model, &asks) < TOLERANCE, "{source}");
        }
    }
}

#[test]
fn speculative_spans_of_one_step_are_committed_apart() {
    let (_, spec) = &sources("mtp")[0];
    let (golden, mut model) = (Golden::of("mtp", spec), load(spec, cpu(2)));
    golden.feed(&mut *model, 0, 0..9);
    let mut step = Step::default();
    golden.push(&mut step, &golden.tokens[..8], Place { speculative: true, ..place(1, 0) });
    golden.push(&mut step, &golden.tokens[9..17], Place { speculative: true, ..place(0, 9) });
    run::forward(&mut *model, &step);
    golden.feed(&mut *model, 2, 0..20);
    model.commit(0, 8);
    model.commit(1, 3);
    assert!(golden.error(&mut *model, &[ask(0, 17), ask(1, 3), ask(2, 20)]) < TOLERANCE);
}
