//! Takes a tiny model through all that a conversation asks of it, on a back end and on the scalar reference.

use std::sync::Arc;

use riffle_model::{Capacity, Encoding, Grid, Model, ModelSpec, StateFormat};
use riffle_ops::conformance::Random;
use riffle_ops::{Backend, Candidate, Candidates, Embedded, KvFormat, LogitsRequest, Place, Scalar, Step};

pub const CAPACITY: Capacity = Capacity { rows: 64, outputs: 16, pages: 12, slots: 3, speculative_rows: 8 };
const PAGES: [[u32; 4]; 3] = [[0, 3, 6, 9], [10, 7, 4, 1], [5, 2, 11, 8]];
/// As a share of a stage's largest value. The weights, keys and values are all F32.
const TOLERANCE: f32 = 1e-4;
const KEEP: usize = 20;

/// # Panics
/// At the first stage that differs.
pub fn check(spec: &ModelSpec, backend: impl Backend) {
    let mut expected = Vec::new();
    converse(spec.load(Scalar, CAPACITY, KvFormat::F32).unwrap(), &mut |_, values| expected.push(values));
    let mut expected = expected.into_iter();
    converse(spec.load(backend, CAPACITY, KvFormat::F32).unwrap(), &mut |stage, found| {
        let expected = expected.next().expect("both have the same stages");
        let limit = TOLERANCE * expected.iter().fold(0f32, |peak, value| peak.max(value.abs()));
        assert!(limit > 0.0 && found.len() == expected.len(), "{stage} gave {} values", found.len());
        for (found, expected) in found.iter().zip(expected) {
            assert!((found - expected).abs() <= limit, "{stage} gave {found}, not {expected} ± {limit}");
        }
    });
}

/// Each span is a slot, its past, its rows and whether they are speculative.
fn step(spans: &[(usize, usize, usize, bool)]) -> Step {
    let mut step = Step::default();
    for &(slot, past, rows, speculative) in spans {
        let tokens: Vec<_> = (past..past + rows).map(|index| (index * index % 251) as u32).collect();
        step.push(&tokens, Place { past, pages: &PAGES[slot], slot, speculative }, rows.min(8));
    }
    step
}

/// In order of size, so that two tokens that nearly tie may change places.
fn logits(candidates: &mut [Candidate]) -> impl Iterator<Item = f32> {
    candidates.sort_by(Candidate::best_first);
    candidates.iter().map(|candidate| candidate.logit)
}

fn forward(model: &mut dyn Model, step: &Step, mask: &[u32]) -> Vec<f32> {
    let outputs = step.outputs().len();
    let queries = vec![LogitsRequest { keep: KEEP, mask: mask.into(), ..LogitsRequest::default() }; outputs];
    let mut answers = vec![Candidates::default(); outputs];
    model.forward(step, &queries, &mut answers).unwrap();
    for Candidate { token, .. } in answers.iter().flat_map(|answer| &answer.best) {
        let is_allowed = mask.get(*token as usize / 32).is_none_or(|word| word >> (token % 32) & 1 == 1);
        assert!(is_allowed, "the grammar's mask let token {token} through");
    }
    answers.iter_mut().flat_map(|answer| logits(&mut answer.best)).collect()
}

fn converse(mut model: Box<dyn Model>, observe: &mut dyn FnMut(&str, Vec<f32>)) {
    let model = &mut *model;
    observe("prefill", forward(model, &step(&[(0, 0, 50, false), (1, 0, 9, false)]), &[]));
    observe("prefill past the window", forward(model, &step(&[(0, 50, 40, false)]), &[]));
    observe("verification", forward(model, &step(&[(0, 90, 8, true), (1, 9, 1, false)]), &[]));
    model.commit(0, 5);
    observe("decode after a commit", forward(model, &step(&[(0, 95, 1, false)]), &[]));

    let (mut page, mut state) =
        (vec![0; model.page_bytes()], vec![0; model.state_size().bytes(StateFormat::Fp32)]);
    for (from, to) in PAGES[0].into_iter().zip(PAGES[2]) {
        model.export_page(from, &mut page).unwrap();
        model.import_page(&page, to);
    }
    model.export_state(0, StateFormat::Fp32, &mut state).unwrap();
    model.import_state(&state, StateFormat::Fp32, 2);
    observe("decode from a restored cache", forward(model, &step(&[(2, 96, 1, false)]), &[]));

    let mask = vec![0x0101_0101; model.vocabulary().div_ceil(32)];
    observe("decode under a grammar's mask", forward(model, &step(&[(2, 97, 1, false)]), &mask));

    if let Some(draft) = model.draft() {
        let mut proposed = Vec::new();
        let mut choose = |_, candidates: &mut [Candidate]| {
            proposed.extend(logits(candidates).take(2));
            Some(candidates[0].token)
        };
        model.propose(&step(&[(2, 98, draft.rows, true)]), draft.depth, &mut choose).unwrap();
        observe("the draft", proposed);
    }

    if let Some(tower) = model.vision() {
        let (grid, mut random) = (Grid { rows: 5, columns: 7 }, Random::new(0));
        let rgb = (0..3 * grid.cells() * tower.token_edge.pow(2)).map(|_| random.below(256) as u8).collect();
        let mut image = Encoding::new(Arc::new(rgb), grid, tower);
        model.encode(&mut image, usize::MAX).unwrap();
        observe("the vision tower", image.embeddings.clone());
        let mut prompt = step(&[(1, 10, 40, false)]);
        prompt.embed(Embedded { rows: 2..2 + grid.cells(), embeddings: image.embeddings.into(), first: 0 });
        observe("prefill with an image", forward(model, &prompt, &[]));
    }
}
