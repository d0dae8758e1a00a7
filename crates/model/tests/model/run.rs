//! Feeds tokens to a model and collects whole rows of logits.

use riffle_cpu::{Cpu, Settings};
use riffle_model::{Capacity, Model, ModelSpec, StateFormat};
use riffle_ops::{Backend, Candidates, KvFormat, LogitsRequest, PAGE_TOKENS, Place, Scalar, Step};

pub const CAPACITY: Capacity = Capacity { rows: 320, outputs: 320, pages: 30, slots: 3, speculative_rows: 8 };

/// The page table of each slot. They interleave, and one runs backwards.
pub const PAGES: [[u32; 10]; 3] = [
    [0, 3, 6, 9, 12, 15, 18, 21, 24, 27],
    [28, 25, 22, 19, 16, 13, 10, 7, 4, 1],
    [2, 5, 8, 11, 14, 17, 20, 23, 26, 29],
];

pub type Logits = Vec<Vec<f32>>;

pub fn cpu(threads: usize) -> Cpu {
    Cpu::new(Settings { threads, max_rows: CAPACITY.rows, ..Settings::default() }).unwrap()
}

pub fn load(spec: &ModelSpec, backend: impl Backend) -> Box<dyn Model> {
    spec.load(backend, CAPACITY, KvFormat::F32).unwrap()
}

pub fn place(slot: usize, past: usize) -> Place<'static> {
    Place { past, pages: &PAGES[slot], slot, speculative: false }
}

/// Ids below every fixture's vocabulary size, with no short period.
pub fn tokens(seed: u32, count: u32) -> Vec<u32> {
    (0..count).map(|index| ((index + seed).pow(2).wrapping_mul(0x9e37_79b9) >> 16) % 50).collect()
}

pub fn forward(model: &mut dyn Model, step: &Step) -> Logits {
    let (vocabulary, outputs) = (model.vocabulary(), step.outputs().len());
    let queries = vec![LogitsRequest { keep: vocabulary, ..LogitsRequest::default() }; outputs];
    let mut answers = vec![Candidates::default(); outputs];
    model.forward(step, &queries, &mut answers).unwrap();
    let row = |mut answer: Candidates| {
        assert_eq!(answer.best.len(), vocabulary, "a logit is NaN");
        answer.best.sort_by_key(|candidate| candidate.token);
        answer.best.iter().map(|candidate| candidate.raw).collect()
    };
    answers.into_iter().map(row).collect()
}

/// One step of one sequence, with logits for every row.
pub fn feed(model: &mut dyn Model, tokens: &[u32], place: Place) -> Logits {
    let mut step = Step::default();
    step.push(tokens, place, tokens.len());
    forward(model, &step)
}

/// Moves a sequence of this length from one model's slot to another's.
pub fn copy(
    (source, from): (&mut dyn Model, usize),
    (target, to): (&mut dyn Model, usize),
    length: usize,
    format: StateFormat,
) {
    let mut page = vec![0; source.page_bytes()];
    for (&from, &to) in PAGES[from].iter().zip(&PAGES[to]).take(length.div_ceil(PAGE_TOKENS)) {
        source.export_page(from, &mut page).unwrap();
        target.import_page(&page, to);
    }
    // An export may start at any address.
    let state = &mut vec![0; from + source.state_size().bytes(format)][from..];
    source.export_state(from, format, state).unwrap();
    target.import_state(state, format, to);
}

pub fn scalar_logits(spec: &ModelSpec) -> Logits {
    feed(&mut *load(spec, Scalar), &tokens(0, 12), place(0, 0))
}

#[track_caller]
pub fn assert_identical(found: &[Vec<f32>], expected: &[Vec<f32>], what: &str) {
    let bits = |row: &[f32]| row.iter().map(|logit| logit.to_bits()).collect::<Vec<_>>();
    assert!(!expected.is_empty() && found.len() == expected.len(), "{what}: {} rows", found.len());
    let first = found.iter().zip(expected).position(|(found, expected)| bits(found) != bits(expected));
    assert_eq!(first, None, "{what}: the first row that differs");
}
