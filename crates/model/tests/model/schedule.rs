//! On the CPU, a row's logits have the same bits however the work was scheduled.

use riffle_formats::DType;
use riffle_model::{Model, ModelSpec, StateFormat};
use riffle_ops::{KvFormat, Place, Step};

use crate::fixture;
use crate::run::{self, CAPACITY, Logits, assert_identical, cpu, feed, place};

const LENGTH: usize = 300;

/// A model, a prompt, and its logits from one step on one thread.
struct Case {
    name: String,
    spec: ModelSpec,
    kv_format: KvFormat,
    tokens: Vec<u32>,
    logits: Logits,
}

impl Case {
    fn load(&self, threads: usize) -> Box<dyn Model> {
        self.spec.load(cpu(threads), CAPACITY, self.kv_format).unwrap()
    }

    #[track_caller]
    fn check(&self, found: &Logits, first_row: usize, how: &str) {
        let expected = &self.logits[first_row..][..found.len()];
        assert_identical(found, expected, &format!("{}, {how}, from row {first_row}", self.name));
    }
}

/// Every fixture with float and with Q8_0 weights. The KV formats take turns.
fn cases() -> impl Iterator<Item = Case> {
    let specs = fixture::NAMES.iter().copied().flat_map(|name| {
        let quantized = fixture::read(&fixture::gguf(name)).unwrap().quantize(DType::Q8_0).unwrap();
        [(name, "float", fixture::read(&fixture::folder(name)).unwrap()), (name, "Q8_0", quantized)]
    });
    let formats = [KvFormat::Int8, KvFormat::Bf16, KvFormat::F32].into_iter().cycle();
    specs.zip(formats).map(|((name, weights, spec), kv_format)| {
        let tokens = run::tokens(0, LENGTH as u32);
        let logits = feed(&mut *spec.load(cpu(1), CAPACITY, kv_format).unwrap(), &tokens, place(0, 0));
        Case { name: format!("{name} {weights} {kv_format:?}"), spec, kv_format, tokens, logits }
    })
}

#[test]
fn thread_count() {
    for case in cases() {
        for threads in [2, 3, 5] {
            let logits = feed(&mut *case.load(threads), &case.tokens, place(0, 0));
            case.check(&logits, 0, &format!("{threads} threads"));
        }
    }
}

#[test]
fn chunks() {
    for case in cases() {
        // One model for all, so each run also starts on what the one before left behind.
        let mut model = case.load(2);
        for size in [1, 2, 7, 32, 129] {
            for (index, chunk) in case.tokens.chunks(size).enumerate() {
                let past = index * size;
                case.check(&feed(&mut *model, chunk, place(0, past)), past, &format!("chunks of {size}"));
            }
        }
    }
}

#[test]
fn steps_that_ask_for_few_logits_or_none() {
    for case in cases() {
        let mut model = case.load(2);
        for (index, outputs) in [3, 0, 0, 1, 0, 2].into_iter().enumerate() {
            let (past, mut step) = (index * 50, Step::default());
            step.push(&case.tokens[past..past + 50], place(0, past), outputs);
            let logits = run::forward(&mut *model, &step);
            if outputs > 0 {
                case.check(&logits, past + 50 - outputs, "some rows");
            }
        }
    }
}

#[test]
fn batch_mates() {
    for case in cases() {
        let mut model = case.load(2);
        let (before, after) = (run::tokens(1000, 10), run::tokens(2000, 170));
        for (index, chunk) in case.tokens.chunks(30).enumerate() {
            let mut step = Step::default();
            step.push(&before[index..=index], place(0, index), 1);
            step.push(chunk, place(1, index * 30), chunk.len());
            step.push(&after[index * 17..][..17], place(2, index * 17), 0);
            case.check(&run::forward(&mut *model, &step).split_off(1), index * 30, "among others");
        }
    }
}

#[test]
fn export_and_import() {
    const CUT: usize = 75;
    for case in cases() {
        let (mut source, mut target) = (case.load(1), case.load(2));
        feed(&mut *source, &case.tokens[..CUT], place(2, 0));
        feed(&mut *target, &run::tokens(1000, 100), place(1, 0));

        run::copy((&mut *source, 2), (&mut *target, 1), CUT, StateFormat::Fp32);
        case.check(&feed(&mut *target, &case.tokens[CUT..], place(1, CUT)), CUT, "imported");
    }
}

#[test]
fn speculative_rows_and_commits() {
    for case in cases() {
        let mut model = case.load(2);
        let mut past = 0;
        for accepted in (0..=CAPACITY.speculative_rows).cycle().take(20) {
            let mut draft = case.tokens[past..past + CAPACITY.speculative_rows].to_vec();
            draft[accepted..].iter_mut().for_each(|token| *token = (*token + 1) % 50);
            let mut logits = feed(&mut *model, &draft, Place { speculative: true, ..place(2, past) });
            model.commit(2, accepted);
            if accepted > 0 {
                logits.truncate(accepted);
                case.check(&logits, past, "speculative");
            }
            past += accepted;
        }
        case.check(&feed(&mut *model, &case.tokens[past..], place(2, past)), past, "after commits");
    }
}
