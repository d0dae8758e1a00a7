//! A draft changes nothing for its target, and proposes the same however the work was scheduled.

use riffle_formats::Checkpoint;
use riffle_model::{Capacity, Model, StateFormat};
use riffle_ops::{KvFormat, Place, Step};

use super::{Block, NAMES, drafted, edited_folder, propose, target};
use crate::fixture;
use crate::run::{self, CAPACITY, assert_identical, cpu, feed, load, place, tokens};

const ALL: usize = usize::MAX;

fn block(model: &dyn Model, slot: usize, past: usize) -> Block {
    (7, model.draft().unwrap().rows, place(slot, past))
}

fn alone(model: &mut dyn Model, slot: usize, past: usize) -> Vec<Vec<f32>> {
    let block = block(model, slot, past);
    propose(model, &[block], ALL).remove(0)
}

#[test]
fn the_targets_logits_are_the_same_with_a_draft_at_work() {
    let text = tokens(0, 70);
    let plain = feed(&mut *load(&target(), cpu(2)), &text, place(0, 0));
    for name in NAMES {
        let model = &mut *load(&drafted(name), cpu(2));
        let mut found = Vec::new();
        for chunk in text.chunks(7) {
            found.extend(feed(model, chunk, Place { speculative: true, ..place(0, found.len()) }));
            model.commit(0, chunk.len());
            assert_eq!(alone(model, 0, found.len()).len(), model.draft().unwrap().depth);
        }
        assert_identical(&found, &plain, name);
    }
}

#[test]
fn a_draft_taps_any_architecture() {
    let (text, gemma) = (tokens(0, 70), fixture::read(&fixture::gguf("gemma4-small")).unwrap());
    let spec = gemma.with_draft(&Checkpoint::open(&fixture::gguf("dflash2")).unwrap()).unwrap();
    let [whole, chunked, imported] = &mut [(); 3].map(|()| load(&spec, cpu(2)));
    let plain = feed(&mut *load(&gemma, cpu(2)), &text, place(0, 0));
    assert_identical(&feed(&mut **whole, &text, place(0, 0)), &plain, "logits");
    for (index, chunk) in text.chunks(7).enumerate() {
        let mut step = Step::default();
        step.push(chunk, place(1, 7 * index), 0);
        run::forward(&mut **chunked, &step);
    }
    run::copy((&mut **chunked, 1), (&mut **imported, 2), text.len(), StateFormat::Fp32);
    assert_identical(
        &alone(&mut **imported, 2, text.len()),
        &alone(&mut **whole, 0, text.len()),
        "proposals",
    );
    feed(&mut **chunked, &tokens(1, 70), place(1, 0));
    assert_ne!(alone(&mut **chunked, 1, text.len()), alone(&mut **whole, 0, text.len()));
}

#[test]
fn proposals_do_not_depend_on_chunks_threads_or_batch_mates() {
    let texts = [tokens(1, 45), tokens(2, 3), tokens(3, 62)];
    for name in NAMES {
        let (whole, chunked) = (&mut *load(&drafted(name), cpu(1)), &mut *load(&drafted(name), cpu(2)));
        let mut blocks = Vec::new();
        for (slot, text) in texts.iter().enumerate() {
            feed(whole, text, place(slot, 0));
            for (index, chunk) in text.chunks(11).enumerate() {
                feed(chunked, chunk, place(slot, 11 * index));
            }
            blocks.push(block(whole, slot, text.len()));
        }
        blocks[0].1 = 2;
        for (block, together) in blocks.iter().zip(propose(chunked, &blocks, ALL)) {
            assert_identical(&together, &propose(whole, &[*block], ALL)[0], name);
        }
    }
}

#[test]
fn exports_carry_the_drafts_context() {
    for name in NAMES {
        for format in [KvFormat::Int8, KvFormat::F32] {
            let [mut from, mut to] = [(); 2].map(|()| drafted(name).load(cpu(1), CAPACITY, format).unwrap());
            feed(&mut *from, &tokens(0, 35), place(0, 0));
            run::copy((&mut *from, 0), (&mut *to, 1), 35, StateFormat::Fp32);
            assert_identical(&alone(&mut *to, 1, 35), &alone(&mut *from, 0, 35), name);
        }
    }
}

/// With short steps a ring is two or three pages, which the sequence goes round several times.
#[test]
fn rings_wrap_with_rejected_rows_and_proposals_and_move_between_slots() {
    let text = tokens(0, 300);
    for name in ["dflash2", "dflash", "dspark-masks"] {
        let with_rows =
            |rows| drafted(name).load(cpu(1), Capacity { rows, ..CAPACITY }, KvFormat::Int8).unwrap();
        let (mut unwrapped, mut models) = (with_rows(CAPACITY.rows), [with_rows(20), with_rows(40)]);
        for (turn, chunk) in text.chunks_exact(23).enumerate() {
            let ([model, next], slot, past) = (&mut models, turn / 4 % 3, 23 * turn);
            feed(&mut *unwrapped, chunk, place(0, past));
            feed(&mut **model, &chunk[..20], place(slot, past));
            feed(
                &mut **model,
                &[&chunk[20..], &[0; 5]].concat(),
                Place { speculative: true, ..place(slot, past + 20) },
            );
            model.commit(slot, 3);
            let expected = alone(&mut *unwrapped, 0, past + 23);
            assert_identical(&alone(&mut **model, slot, past + 23), &expected, name);
            if turn % 4 == 3 {
                run::copy((&mut **model, slot), (&mut **next, (slot + 1) % 3), past + 23, StateFormat::Fp32);
                assert_identical(&alone(&mut **next, (slot + 1) % 3, past + 23), &expected, name);
                models.reverse();
            }
        }
    }
}

#[test]
fn a_proposal_ends_at_the_depth_at_the_spans_end_or_when_told() {
    for name in NAMES {
        let model = &mut *load(&drafted(name), cpu(1));
        feed(model, &tokens(0, 9), place(0, 0));
        feed(model, &tokens(1, 9), place(1, 0));
        let (shape, whole, block) = (model.draft().unwrap(), alone(model, 0, 9), block(model, 0, 9));
        assert_identical(&propose(model, &[block], 2)[0], &whole[..2], name);
        assert!(propose(model, &[block], 0)[0].is_empty());
        assert_eq!(propose(model, &[(7, 1, place(0, 9))], ALL)[0].len(), usize::from(name == "dspark"));

        let mut step = Step::default();
        (0..2).for_each(|slot| step.push(&vec![7; shape.rows], place(slot, 9), 0));
        let mut asked = [0; 2];
        let ended = model.propose(&step, ALL, &mut |span, candidates| {
            asked[span] += 1;
            (span == 1 || asked[span] < 2).then_some(candidates[0].token)
        });
        ended.unwrap();
        assert_eq!(asked, [2, shape.depth], "{name}");
    }
}

#[test]
fn a_draft_that_computes_nan_proposes_nothing() {
    for (tensor, shape) in [("norm.weight", &[32][..]), ("candidate_selector.successor_codebook", &[50, 32])]
    {
        let nan = riffle_formats::Tensor::from_f32(shape, &vec![f32::NAN; shape.iter().product()]);
        let broken = edited_folder("dflash2", |_, tensors| _ = tensors.insert(tensor.into(), nan));
        let model = &mut *load(&broken.spec().exact_draft(), cpu(1));
        feed(model, &tokens(0, 9), place(0, 0));
        assert!(alone(model, 0, 9).is_empty(), "{tensor}");
    }
}
