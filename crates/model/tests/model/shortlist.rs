//! A draft's shortlist, against the same draft with its whole output matrix.

use riffle_formats::Checkpoint;
use riffle_model::{FrequentTokens, Model, ModelSpec};
use riffle_ops::{Candidate, KvFormat, Step};

use crate::fixture;
use crate::run::{CAPACITY, cpu, feed, load, place, tokens};

/// The host rounds both factors to about 13 bits, and logits have a spread of about 1.
const TOLERANCE: f32 = 2e-3;
const PAST: usize = 9;

/// For each span and depth, the candidates in order of token.
type Offers = Vec<Vec<Vec<Candidate>>>;

fn frequent() -> FrequentTokens {
    FrequentTokens::new(&[0..20, 44..50])
}

fn drafted(target: &str, draft: &str) -> ModelSpec {
    let target = fixture::read(&fixture::gguf(target)).unwrap().exact_draft();
    match draft {
        "" => target.with_mtp().unwrap().unwrap(),
        _ => target.with_draft(&Checkpoint::open(&fixture::folder(draft)).unwrap()).unwrap(),
    }
}

fn started(spec: &ModelSpec) -> Box<dyn Model> {
    let mut model = load(spec, cpu(1));
    (0..3).for_each(|slot| _ = feed(&mut *model, &tokens(slot as u32, PAST as u32), place(slot, 0)));
    model
}

/// The `rare` tokens, and then a long run of a frequent one.
fn context(rare: impl IntoIterator<Item = u32>) -> Vec<u32> {
    rare.into_iter().chain([1; 200]).collect()
}

/// Every draft is given the same choices. The first span ends early, so that the others change rows.
fn offers(model: &mut dyn Model, contexts: &[(usize, &[u32])]) -> Offers {
    let (mut step, mut offers) = (Step::default(), vec![Vec::new(); contexts.len()]);
    for &(slot, context) in contexts {
        model.note_context(slot, context);
        step.push(&[7; 4], place(slot, PAST), 0);
    }
    let mut choose = |span: usize, candidates: &mut [Candidate]| {
        candidates.sort_by_key(|candidate| candidate.token);
        offers[span].push(candidates.to_vec());
        (span > 0).then_some((11 * offers[span].len() + span) as u32)
    };
    model.propose(&step, 3, &mut choose).unwrap();
    offers
}

#[test]
fn frequent_tokens_and_those_of_each_context_keep_their_logits_and_no_others_are_offered() {
    for (target, draft) in [
        ("qwen35", "dflash2"),
        ("qwen35", "dflash"),
        ("qwen35", "dspark-masks"),
        ("mtp", ""),
        ("gemma4-small", "gemma4-small-assistant"),
    ] {
        let spec = drafted(target, draft);
        let [mut whole, mut short] = [&spec, &spec.with_frequent_tokens(frequent())].map(started);
        // From one round to the next a slot's tokens stay, come and go.
        for [first, second] in [[20..32, 30..44], [26..40, 0..0], [0..0, 0..0], [32..44, 20..34]] {
            let (first, second) = (context(first), context(second));
            let contexts = [(2, &first[..]), (0, &second[..])];
            let [whole, short] = [&mut whole, &mut short].map(|model| offers(&mut **model, &contexts));
            for ((whole, short), (_, context)) in whole.iter().zip(&short).zip(contexts) {
                let is_scored = |candidate: &&Candidate| {
                    frequent().contains(candidate.token) || context.contains(&candidate.token)
                };
                assert!(!whole.is_empty() && whole.len() == short.len(), "{draft}");
                for (whole, short) in whole.iter().zip(short) {
                    assert!(
                        short.iter().all(|offer| is_scored(&offer)) && short.len() <= whole.len(),
                        "{draft}"
                    );
                    assert!(short.is_sorted_by(|a, b| a.token < b.token), "{draft} offers a token twice");
                    for wanted in whole.iter().filter(is_scored) {
                        let found = short.iter().find(|offer| offer.token == wanted.token);
                        let is_close =
                            found.is_some_and(|found| (found.logit - wanted.logit).abs() < TOLERANCE);
                        assert!(is_close, "{target} {draft} offers {found:?} for {wanted:?}");
                    }
                }
                let has_rare = short.iter().flatten().any(|offer| !frequent().contains(offer.token));
                assert_eq!(has_rare, context.len() > 200, "{draft}");
            }
        }
    }
}

#[test]
fn a_text_of_mostly_rare_tokens_gets_the_whole_vocabulary_until_it_changes() {
    let spec = drafted("mtp", "");
    let [mut whole, mut short] = [&spec, &spec.with_frequent_tokens(frequent())].map(started);
    let (english, foreign) = (context([]), Vec::from_iter(context([]).into_iter().chain(20..29)));
    let contexts = [(0, &english[..]), (1, &foreign[..])];
    assert_eq!(offers(&mut *short, &contexts), offers(&mut *whole, &contexts));
    let mut count = |context: &[u32]| offers(&mut *short, &[(1, context)])[0][0].len();
    assert_eq!(count(&[1, 2, 3, 20]), 50);
    assert_eq!(count(&foreign[..foreign.len() - 1]), frequent().count() + 8);
    assert_eq!(count(&context(foreign.clone())), frequent().count() + 9);
}

#[test]
fn a_trimmed_head_has_no_shortlist() {
    let spec = drafted("qwen35", "dspark");
    let [whole, short] = [&spec, &spec.with_frequent_tokens(frequent())]
        .map(|spec| offers(&mut *started(spec), &[(0, &context([]))]));
    assert_eq!(short, whole);
}

#[test]
fn the_frequent_rows_and_the_hosts_are_planned_for() {
    let spec = drafted("mtp", "");
    let [whole, short] = [&spec, &spec.with_frequent_tokens(frequent())]
        .map(|spec| spec.estimate(&cpu(1), CAPACITY, KvFormat::F32).unwrap());
    // One panel of 32 rows, in BF16.
    assert_eq!(short.weights - whole.weights, 32 * 32 * 2);
    assert!(short.working - whole.working >= CAPACITY.slots * 128 * 32 * 2);
}

#[test]
fn published_vocabularies_keep_their_markup_and_punctuation_and_small_ones_stay_whole() {
    // `<|im_end|>`, `<tool_call>` and `</think>`; Gemma's space and colon.
    for (architecture, vocabulary, kept) in [
        ("qwen35", 248_320, &[198, 248_046, 248_058, 248_069][..]),
        ("qwen2", 152_064, &[198, 151_645, 151_657]),
        ("gemma4", 262_144, &[106, 236_743, 236_787]),
    ] {
        let frequent = FrequentTokens::of(architecture, vocabulary).unwrap();
        assert!(kept.iter().all(|&token| frequent.contains(token)) && frequent.count() < vocabulary / 2);
    }
    assert!(FrequentTokens::of("llama", 49_152).is_none());
}

#[test]
fn selected_rows_keep_their_values_whatever_the_format() {
    for name in ["mlx-prism", "nvfp4-moe"] {
        let checkpoint = Checkpoint::open(&fixture::folder(name)).unwrap();
        let matrices = Vec::from_iter(checkpoint.tensors().values().filter(|tensor| tensor.rows() >= 8));
        assert!(matrices.iter().any(|matrix| matrix.has_fields_apart()), "{name}");
        for matrix in matrices {
            let matrix = matrix.scaled(&Vec::from_iter((1..=matrix.rows()).map(|row| row as f32)));
            let expected = [1..3, 5..8].map(|rows| matrix.slice_rows(rows).to_f32()).concat();
            assert_eq!(matrix.select_rows(&[1..3, 5..8]).to_f32(), expected, "{name}: {matrix:?}");
        }
    }
}
