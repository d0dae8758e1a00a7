//! DFlash 1, DFlash 2 and DSpark. The fixtures come from `scripts/draft_fixtures.py`.

pub mod reference;
mod refusals;
mod schedule;
mod sizes;

use std::path::Path;

use riffle_formats::{Checkpoint, Metadata};
use riffle_model::{Model, ModelSpec, Result};
use riffle_ops::{Place, Step};
use serde_json::Value as Json;

use crate::edit::{self, Edited, Tensors};
use crate::fixture;
use crate::run::Logits;

const NAMES: [&str; 4] = ["dflash2", "dflash", "dspark", "dspark-masks"];

fn target() -> ModelSpec {
    fixture::read(&fixture::gguf("qwen35")).unwrap()
}

fn with_draft(path: &Path) -> Result<ModelSpec> {
    target().with_draft(&Checkpoint::open(path).unwrap())
}

fn drafted(name: &str) -> ModelSpec {
    with_draft(&fixture::gguf(name)).unwrap()
}

fn edited_folder(name: &str, change: impl FnOnce(&mut Json, &mut Tensors)) -> Edited {
    edit::folder_read_by(name, change, with_draft)
}

fn edited_gguf(name: &str, change: impl FnOnce(&mut Metadata, &mut Tensors)) -> Edited {
    edit::gguf_read_by(name, change, with_draft)
}

/// An anchor, and the rows of its span.
type Block = (u32, usize, Place<'static>);

/// For each block, the scores of each greedy proposal. A token that was not offered has negative infinity.
fn propose(model: &mut dyn Model, blocks: &[Block], depth: usize) -> Vec<Logits> {
    let mut step = Step::default();
    for &(anchor, rows, place) in blocks {
        let mut tokens = vec![3; rows];
        tokens[0] = anchor;
        step.push(&tokens, place, 0);
    }
    let (mut offers, vocabulary) = (vec![Logits::new(); blocks.len()], model.vocabulary());
    let proposed = model.propose(&step, depth, &mut |span, candidates| {
        let mut scores = vec![f32::NEG_INFINITY; vocabulary];
        candidates.iter().for_each(|candidate| scores[candidate.token as usize] = candidate.logit);
        let best = ranking(&scores)[0];
        offers[span].push(scores);
        Some(best as u32)
    });
    proposed.unwrap();
    offers
}

/// The tokens that have a score, the best first.
fn ranking(scores: &[f32]) -> Vec<usize> {
    let mut tokens: Vec<usize> = (0..scores.len()).filter(|&token| scores[token].is_finite()).collect();
    tokens.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    tokens
}
