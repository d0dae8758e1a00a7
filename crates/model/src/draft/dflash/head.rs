//! From a block's last hidden states to its proposals, chosen from left to right.

use std::ops::Range;

use riffle_ops::{Backend, Candidates, LogitsRequest, Step};

use super::config::{Block, DflashConfig, Variant};
use super::markov::Markov;
use super::selector::Selector;
use crate::draft::Target;
use crate::draft::trimmed::Trimmed;
use crate::loader::Loader;
use crate::nn::{LmHead, Pass, RmsNorm};
use crate::scratch::{Scratch, refill};
use crate::{Choose, Result};

/// Offered where no selector sets the number. A draft's rarer tokens are hardly ever accepted.
const CANDIDATES: usize = 32;
/// A row's candidates outgrow twice the number kept by less than this, while they are being found.
const SEARCH_ROOM: usize = 128;

pub struct Head<B: Backend> {
    norm: RmsNorm<B>,
    block: Block,
    own_matrix: Option<B::Matrix>,
    /// With logits of its own, which are narrower than the target's.
    trimmed: Option<(Trimmed, Scratch)>,
    selector: Option<Selector<B>>,
    markov: Option<Markov<B>>,
    requests: Vec<LogitsRequest>,
    answers: Vec<Candidates>,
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
        let own_matrix = own_matrix.map(|matrix| loader.place(matrix)).transpose()?;
        let (keep, selector, markov) = match config.variant {
            Variant::Dflash => (CANDIDATES, None, None),
            Variant::Dflash2 { rank, top_k, .. } => (top_k, Some(Selector::load(loader, rank)?), None),
            Variant::Dspark { rank } => (CANDIDATES, None, Some(Markov::load(loader, rank, scored)?)),
        };
        let answer =
            || Candidates { best: Vec::with_capacity(2 * keep + SEARCH_ROOM), ..Candidates::default() };
        Ok(Self {
            norm: RmsNorm::load(loader, LmHead::<B>::NORM)?,
            block: config.block,
            own_matrix,
            trimmed: trimmed.map(|trimmed| (trimmed.clone(), loader.scratch("draft logits", scored))),
            selector,
            markov,
            requests: vec![LogitsRequest { keep, ..LogitsRequest::default() }; outputs],
            answers: std::iter::repeat_with(answer).take(outputs).collect(),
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
        let (trimmed, logits) = match &self.trimmed {
            Some((trimmed, logits)) => (Some(trimmed), *logits),
            None => (None, target.head.logits),
        };
        let [gathered, normed, logits] =
            &mut pass.buffers([target.head.gathered, target.head.normed, logits]);
        pass.backend.gather(x, &self.rows, gathered);
        self.norm.forward(pass, gathered, normed);
        let backend = &mut *pass.backend;
        backend.matmul(normed, &mut [(self.own_matrix.as_ref().unwrap_or(&target.head.matrix), logits)]);
        let (requests, answers) = (&self.requests[..self.rows.len()], &mut self.answers[..self.rows.len()]);
        if let Some(selector) = &mut self.selector {
            let projection = selector.project(backend, normed);
            backend.submit_and_read(logits, requests, answers, projection)?;
        } else if self.markov.is_none() {
            backend.submit(logits, requests, answers)?;
        }
        while !self.proposals.is_empty() {
            // The bias can lift any token, so candidates have to wait for the choice before them.
            if let Some(markov) = &mut self.markov {
                refill(&mut self.rows, self.proposals.iter().map(|proposal| proposal.rows.start));
                refill(&mut self.previous, self.proposals.iter().map(|proposal| proposal.previous));
                let biased = markov.bias(backend, logits, &self.rows, &self.previous);
                backend.submit(
                    biased,
                    &self.requests[..self.rows.len()],
                    &mut self.answers[..self.rows.len()],
                )?;
            }
            for (index, proposal) in self.proposals.iter_mut().enumerate() {
                let row = proposal.rows.start;
                let candidates = &mut self.answers[if self.markov.is_some() { index } else { row }].best;
                if let Some(trimmed) = trimmed {
                    trimmed.translate(candidates);
                }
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
