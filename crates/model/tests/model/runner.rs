//! What the runner does for every architecture.

use riffle_formats::Gguf;
use riffle_ops::{Embedded, Step};

use crate::fixture;
use crate::reference::TOLERANCE;
use crate::run::{self, assert_identical, cpu, feed, load, place, tokens};

#[test]
fn hidden_states_are_what_the_output_matrix_turns_into_logits() {
    for &name in fixture::NAMES {
        let (file, spec) =
            (Gguf::open(&fixture::gguf(name)).unwrap(), fixture::read(&fixture::gguf(name)).unwrap());
        let matrix = file.tensors().get("output.weight").unwrap_or(&file.tensors()["token_embd.weight"]);
        let cap = file.metadata().float("gemma4.final_logit_softcapping").unwrap().filter(|&cap| cap != 0.0);
        let (model, text) = (&mut *load(&spec, cpu(2)), tokens(0, 40));
        let logits = feed(model, &text, place(0, 0));

        let (mut found, mut hidden) = (Vec::new(), vec![1.0]);
        for (past, outputs) in [(0, 0), (20, 3)] {
            let mut step = Step::default();
            step.push(&text[past..past + 20], place(1, past), outputs);
            model.hidden_states(&step, &mut hidden).unwrap();
            found.extend_from_slice(&hidden);
        }
        assert_eq!(found.len(), 3 * matrix.columns(), "{name}");
        for (state, logits) in found.chunks(matrix.columns()).zip(&logits[37..]) {
            for (weights, logit) in matrix.to_f32().chunks(state.len()).zip(logits) {
                let sum: f32 = weights.iter().zip(state).map(|(weight, value)| weight * value).sum();
                let capped = cap.map_or(sum, |cap| cap as f32 * (sum / cap as f32).tanh());
                assert!((capped - logit).abs() < TOLERANCE, "{name}: {capped} is not {logit}");
            }
        }
    }
}

#[test]
fn rows_that_bring_their_own_embeddings_replace_the_tokens() {
    // The small Gemma's layers also look the token itself up.
    for name in fixture::NAMES.iter().copied().filter(|&name| name != "gemma4-small") {
        let table = Gguf::open(&fixture::gguf(name)).unwrap().tensors()["token_embd.weight"].clone();
        let scale = if name.starts_with("gemma") { (table.columns() as f32).sqrt() } else { 1.0 };
        let (model, text) =
            (&mut *load(&fixture::read(&fixture::gguf(name)).unwrap(), cpu(2)), tokens(0, 12));
        let rows = text[4..9]
            .iter()
            .flat_map(|&token| table.slice_rows(token as usize..token as usize + 1).to_f32());
        let embeddings = Vec::from_iter(rows.map(|value| value * scale));

        let mut step = Step::default();
        step.push(&[&text[..4], &[0; 5], &text[9..]].concat(), place(1, 0), 3);
        step.embed(Embedded { rows: 4..9, embeddings: embeddings.into(), first: 0 });
        assert_identical(&run::forward(model, &step), &feed(model, &text, place(0, 0))[9..], name);
    }
}
