//! One sequence, and the reference's logits for a greedy proposal from each of its tokens.

use std::ops::Range;

use riffle_formats::Gguf;
use riffle_model::{Model, ModelSpec};
use riffle_ops::{Candidate, Place, Step};

use crate::fixture;
use crate::run::{self, place};

pub const DEPTH: usize = 3;

/// The bound that the target's own logits are held to.
pub const TOLERANCE: f32 = 5e-5;

/// The candidates at each depth, in order of token.
pub type Proposal = Vec<Vec<Candidate>>;

pub struct Golden {
    pub tokens: Vec<u32>,
    positions: Vec<[u32; 3]>,
    /// The token of each row of the head.
    ids: Vec<u32>,
    /// `[tokens, DEPTH, ids]`
    logits: Vec<f32>,
}

/// A proposal from the token at `anchor`, in a span of `rows` rows, which is stopped after `wanted` tokens.
#[derive(Clone, Copy)]
pub struct Ask {
    pub slot: usize,
    pub anchor: usize,
    pub rows: usize,
    pub wanted: usize,
}

pub fn ask(slot: usize, anchor: usize) -> Ask {
    Ask { slot, anchor, rows: DEPTH + 1, wanted: DEPTH }
}

impl Golden {
    pub fn of(name: &str, spec: &ModelSpec) -> Self {
        let file = Gguf::open(&fixture::folder(name).join("expected.gguf")).unwrap();
        let head = if spec.draft().unwrap().kind == "fastmtp" { "trimmed" } else { "whole" };
        let [tokens, positions, ids] = ["tokens", "positions", head].map(|key| -> Vec<u32> {
            file.metadata().integers(key).unwrap().unwrap().into_iter().map(|value| value as u32).collect()
        });
        Self { tokens, positions: positions.as_chunks().0.into(), ids, logits: file.tensors()[head].to_f32() }
    }

    pub fn push(&self, step: &mut Step, tokens: &[u32], place: Place) {
        let first = step.tokens().len();
        step.push(tokens, place, 0);
        step.positions_mut()[first..].copy_from_slice(&self.positions[place.past..][..tokens.len()]);
    }

    pub fn feed(&self, model: &mut dyn Model, slot: usize, range: Range<usize>) {
        let mut step = Step::default();
        self.push(&mut step, &self.tokens[range.clone()], place(slot, range.start));
        run::forward(model, &step);
    }

    /// Picks the best candidate each time.
    pub fn propose(&self, model: &mut dyn Model, asks: &[Ask]) -> Vec<Proposal> {
        let mut step = Step::default();
        for ask in asks {
            let mut tokens = vec![0; ask.rows];
            tokens[0] = self.tokens[ask.anchor];
            self.push(&mut step, &tokens, place(ask.slot, ask.anchor));
        }
        let mut proposals = vec![Proposal::new(); asks.len()];
        let mut choose = |span: usize, candidates: &mut [Candidate]| {
            candidates.sort_by_key(|candidate| candidate.token);
            proposals[span].push(candidates.into());
            let is_last = asks[span].wanted < DEPTH && proposals[span].len() == asks[span].wanted;
            Some(best(candidates)).filter(|_| !is_last)
        };
        model.propose(&step, DEPTH, &mut choose).unwrap();
        proposals
    }

    /// Checks each proposal's length, candidates and choices, and gives the worst error in a logit.
    #[track_caller]
    pub fn error(&self, model: &mut dyn Model, asks: &[Ask]) -> f32 {
        let mut worst = 0.0f32;
        for (ask, proposal) in asks.iter().zip(self.propose(model, asks)) {
            assert_eq!(proposal.len(), ask.wanted.min(ask.rows - 1));
            for (depth, found) in proposal.iter().enumerate() {
                let expected = self.candidates(ask.anchor, depth);
                let token = |candidate: &Candidate| candidate.token;
                assert!(found.iter().map(token).eq(expected.iter().map(token)), "the candidates differ");
                assert_eq!(best(found), best(&expected), "from token {}, at depth {depth}", ask.anchor);
                let errors =
                    found.iter().zip(expected).map(|(found, expected)| (found.logit - expected.logit).abs());
                worst = errors.fold(worst, f32::max);
            }
        }
        worst
    }

    fn candidates(&self, anchor: usize, depth: usize) -> Vec<Candidate> {
        let logits = &self.logits[(anchor * DEPTH + depth) * self.ids.len()..];
        let mut candidates: Vec<_> = self
            .ids
            .iter()
            .zip(logits)
            .map(|(&token, &logit)| Candidate { token, logit, raw: logit })
            .collect();
        candidates.sort_by_key(|candidate| candidate.token);
        candidates
    }
}

fn best(candidates: &[Candidate]) -> u32 {
    candidates.iter().min_by(|a, b| a.best_first(b)).unwrap().token
}
