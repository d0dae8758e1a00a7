//! The layer's context as part of a sequence, and what it leaves untouched.

use riffle_formats::DType;
use riffle_model::{Model, StateFormat};
use riffle_ops::KvFormat;

use super::golden::{Golden, TOLERANCE, ask};
use super::{NAMES, inside, sources, target};
use crate::run::{self, CAPACITY, PAGES, assert_identical, cpu, load, place};

fn state(model: &mut dyn Model, slot: usize) -> Vec<u8> {
    let mut values = vec![0; model.state_size().bytes(StateFormat::Fp32)];
    model.export_state(slot, StateFormat::Fp32, &mut values).unwrap();
    values
}

fn page(model: &mut dyn Model, page: u32) -> Vec<u8> {
    let mut bytes = vec![0; model.page_bytes()];
    model.export_page(page, &mut bytes).unwrap();
    bytes
}

#[test]
fn the_targets_logits_are_the_same_with_and_without_it() {
    for name in NAMES {
        for plain in [target(name), target(name).quantize(DType::Q8_0).unwrap()] {
            let drafted = inside(&plain);
            let golden = Golden::of(name, &drafted);
            let expected = run::feed(&mut *load(&plain, cpu(2)), &golden.tokens, place(1, 0));
            let mut model = load(&drafted, cpu(2));
            let mut found = Vec::new();
            for chunk in golden.tokens.chunks(6) {
                assert_eq!(golden.propose(&mut *model, &[ask(1, found.len())])[0].len(), 3);
                found.extend(run::feed(&mut *model, chunk, place(1, found.len())));
            }
            assert_identical(&found, &expected, name);
        }
    }
}

#[test]
fn an_imported_sequence_proposes_what_the_exported_one_did() {
    for name in NAMES {
        for (source, spec) in sources(name) {
            let golden = Golden::of(name, &spec);
            let [mut first, mut second] = [1, 2].map(|threads| load(&spec, cpu(threads)));
            assert_eq!(first.page_bytes(), spec.page_bytes(&cpu(1), KvFormat::F32));
            assert_eq!(first.state_size(), spec.state_size(&cpu(1), KvFormat::F32));
            golden.feed(&mut *first, 0, 0..35);
            let before = state(&mut *first, 0);
            let expected = golden.propose(&mut *first, &[ask(0, 35)]);
            assert_eq!(state(&mut *first, 0), before, "{source}: proposing changed the slot");

            second.import_state(&before, StateFormat::Fp32, 1);
            for (&from, &to) in PAGES[0].iter().zip(&PAGES[1]).take(2) {
                second.import_page(&page(&mut *first, from), to);
            }
            assert_eq!(golden.propose(&mut *second, &[ask(1, 35)]), expected, "{source}");
            golden.feed(&mut *second, 1, 35..38);
            assert!(golden.error(&mut *second, &[ask(1, 38)]) < TOLERANCE, "{source}");
        }
    }
}

#[test]
fn a_page_depends_on_its_prefix_alone() {
    let spec = inside(&target("mtp"));
    let golden = Golden::of("mtp", &spec);
    for format in [KvFormat::Int8, KvFormat::Bf16, KvFormat::F32] {
        let mut model = spec.load(cpu(2), CAPACITY, format).unwrap();
        golden.feed(&mut *model, 0, 0..40);
        golden.feed(&mut *model, 1, 0..30);
        golden.propose(&mut *model, &[ask(1, 30)]);
        golden.feed(&mut *model, 1, 30..32);
        run::feed(&mut *model, &[golden.tokens[32] ^ 1], place(1, 32));
        assert_eq!(page(&mut *model, PAGES[1][0]), page(&mut *model, PAGES[0][0]), "{format:?}");
    }
}
