//! From a block's last hidden states to its proposals, chosen from left to right.

use std::ops::Range;

use riffle_ops::{Backend, Step};

use super::config::{Block, DflashConfig, Variant};
use super::markov::Markov;
use super::selector::Selector;
use crate::draft::trimmed::Trimmed;
use crate::draft::{Scorer, Target};
use crate::loader::Loader;
use crate::nn::{LmHead, Pass, RmsNorm};
use crate::scratch::refill;
use crate::{Choose, Result};

/// Offered where no selector sets the number. A draft's rarer tokens are hardly ever accepted.
const CANDIDATES: usize = 32;

pub struct Head<B: Backend> {
    norm: RmsNorm<B>,
    block: Block,
    pub scorer: Scorer<B>,
    selector: Option<Selector<B>>,
    markov: Option<Markov<B>>,
    proposals: Vec<Proposal>,
    rows: Vec<usize>,
    previous: Vec<u32>,
}

/// A span's proposal while its tokens are being chosen.
struct Proposal {
    span: usize,
    /// Its rows of logits that are still to be chosen from.
    rows: Range<usize>,
    previous: u32,
}

impl<B: Backend> Head<B> {
    pub fn load(loader: &mut Loader<B>, config: &DflashConfig, trimmed: Option<&Trimmed>) -> Result<Self> {
        let (outputs, scored) =
            (loader.capacity.outputs, trimmed.map_or(loader.config.vocabulary, Trimmed::rows));
        let own_matrix = LmHead::claim_matrix(loader, scored, trimmed.is_some());
        let keep = if let Variant::Dflash2 { top_k, .. } = config.variant { top_k } else { CANDIDATES };
        let mut scorer = Scorer::load(loader, own_matrix, trimmed, [outputs, keep])?;
        let (selector, markov) = match config.variant {
            Variant::Dflash => (None, None),
            Variant::Dflash2 { rank, .. } => (Some(Selector::load(loader, rank)?), None),
            Variant::Dspark { rank } => (None, Some(Markov::load(loader, rank, &mut scorer, scored)?)),
        };
        Ok(Self {
            norm: RmsNorm::load(loader, LmHead::<B>::NORM)?,
            block: config.block,
            scorer,
            selector,
            markov,
            proposals: Vec::with_capacity(outputs),
            rows: Vec::with_capacity(outputs),
            previous: Vec::with_capacity(outputs),
        })
    }

    /// Decides which rows predict a token. Gives whether any does.
    pub fn prepare(&mut self, step: &Step, depth: usize) -> bool {
        let Block { rows, first_output } = self.block;
        self.rows.clear();
        self.proposals.clear();
        for (index, span) in step.spans().iter().enumerate() {
            let start = self.rows.len();
            self.rows.extend(span.rows.clone().take(rows).skip(first_output).take(depth));
            if start < self.rows.len() {
                let anchor = step.tokens()[span.rows.start];
                self.proposals.push(Proposal { span: index, rows: start..self.rows.len(), previous: anchor });
            }
        }
        !self.proposals.is_empty()
    }

    pub fn propose(
        &mut self,
        pass: &mut Pass<B>,
        target: Target<B>,
        x: &B::Buffer,
        choose: &mut Choose,
    ) -> riffle_ops::Result<()> {
        let [gathered, normed] = &mut pass.buffers([target.head.gathered, target.head.normed]);
        pass.backend.gather(x, &self.rows, gathered);
        self.norm.forward(pass, gathered, normed);
        if self.markov.is_some() {
            self.scorer.project(pass, target, normed)?;
        } else {
            let projection = self.selector.as_mut().map(|selector| selector.project(pass.backend, normed));
            self.scorer.submit(pass, target, (normed, self.rows.len()), projection)?;
        }
        while !self.proposals.is_empty() {
            // The bias can lift any token, so candidates have to wait for the choice before them.
            if let Some(markov) = &mut self.markov {
                refill(&mut self.rows, self.proposals.iter().map(|proposal| proposal.rows.start));
                refill(&mut self.previous, self.proposals.iter().map(|proposal| proposal.previous));
                let embedded = markov.embed(pass.backend, &self.previous);
                self.scorer.submit_biased(pass, target, &self.rows, embedded)?;
            }
            for (index, proposal) in self.proposals.iter_mut().enumerate() {
                let (slot, row) = (pass.step.spans()[proposal.span].slot, proposal.rows.start);
                let candidates =
                    self.scorer.take_candidates(slot, row, if self.markov.is_some() { index } else { row });
                if let Some(selector) = &mut self.selector {
                    selector.rescore(row, proposal.previous, candidates);
                }
                // A broken draft's logits may be NaN.
                candidates.retain(|candidate| candidate.logit.is_finite());
                proposal.advance(if candidates.is_empty() {
                    None
                } else {
                    choose(proposal.span, candidates)
                });
            }
            self.proposals.retain(|proposal| !proposal.rows.is_empty());
        }
        Ok(())
    }
}

impl Proposal {
    fn advance(&mut self, choice: Option<u32>) {
        match choice {
            Some(token) => (self.rows.start, self.previous) = (self.rows.start + 1, token),
            None => self.rows.start = self.rows.end,
        }
    }
}
