//! From a block's last hidden states to its proposals, chosen from left to right.

use std::ops::Range;

use riffle_ops::{Backend, Candidates, LogitsRequest, Step};

use super::Plan;
use super::config::{Block, Variant};
use super::markov::Markov;
use super::part::Part;
use super::selector::Selector;
use crate::draft::Target;
use crate::draft::trimmed::Trimmed;
use crate::weights::Loader;
use crate::{Choose, Result};

/// Offered where no selector sets the number. A draft's rarer tokens are hardly ever accepted.
const CANDIDATES: usize = 32;
/// A row's candidates outgrow twice the number kept by less than this, while they are being found.
const SEARCH_ROOM: usize = 128;

pub struct Head<B: Backend> {
    norm: B::Vector,
    epsilon: f32,
    block: Block,
    own_matrix: Option<B::Matrix>,
    /// With logits of its own, which are narrower than the target's.
    trimmed: Option<(Trimmed, B::Buffer)>,
    selector: Option<Selector<B>>,
    markov: Option<Markov<B>>,
    /// `[outputs, hidden]`
    asking: B::Buffer,
    normed: B::Buffer,
    queries: Vec<LogitsRequest>,
    answers: Vec<Candidates>,
    walks: Vec<Walk>,
    rows: Vec<usize>,
    previous: Vec<u32>,
}

/// A span's proposal in the making.
struct Walk {
    span: usize,
    /// Its rows of logits that are still to be chosen from.
    rows: Range<usize>,
    previous: u32,
}

impl<B: Backend> Head<B> {
    pub fn load(loader: &mut Loader<B>, plan: &Plan) -> Result<Self> {
        let (outer, outputs, hidden) = (&plan.weights.outer, loader.capacity.outputs, loader.config.hidden);
        let own_matrix = outer.get(&Part::Output).map(|matrix| loader.matrix(matrix)).transpose()?;
        let (keep, selector, markov) = match plan.config.variant {
            Variant::Dflash => (CANDIDATES, None, None),
            Variant::Dflash2 { rank, top_k, .. } => (top_k, Some(Selector::load(loader, outer, rank)?), None),
            Variant::Dspark { rank } => (CANDIDATES, None, Some(Markov::load(loader, outer, rank)?)),
        };
        let trimmed_logits =
            plan.trimmed.as_ref().map(|trimmed| loader.outputs(trimmed.rows())).transpose()?;
        let answer =
            || Candidates { best: Vec::with_capacity(2 * keep + SEARCH_ROOM), ..Candidates::default() };
        Ok(Self {
            norm: loader.vector(&outer[&Part::OutputNorm])?,
            epsilon: plan.config.epsilon,
            block: plan.config.block,
            own_matrix,
            trimmed: plan.trimmed.clone().zip(trimmed_logits),
            selector,
            markov,
            asking: loader.outputs(hidden)?,
            normed: loader.outputs(hidden)?,
            queries: vec![LogitsRequest { keep, ..LogitsRequest::default() }; outputs],
            answers: std::iter::repeat_with(answer).take(outputs).collect(),
            walks: Vec::with_capacity(outputs),
            rows: Vec::with_capacity(outputs),
            previous: Vec::with_capacity(outputs),
        })
    }

    /// Decides which rows predict a token. Gives whether any does.
    pub fn prepare(&mut self, step: &Step, depth: usize) -> bool {
        let Block { rows, first_output } = self.block;
        self.rows.clear();
        self.walks.clear();
        for (index, span) in step.spans().iter().enumerate() {
            let start = self.rows.len();
            self.rows.extend(span.rows.clone().take(rows).skip(first_output).take(depth));
            if start < self.rows.len() {
                let anchor = step.tokens()[span.rows.start];
                self.walks.push(Walk { span: index, rows: start..self.rows.len(), previous: anchor });
            }
        }
        !self.walks.is_empty()
    }

    pub fn propose(
        &mut self,
        backend: &mut B,
        target: Target<B>,
        x: &B::Buffer,
        choose: &mut Choose,
    ) -> riffle_ops::Result<()> {
        let (trimmed, logits) = match &mut self.trimmed {
            Some((trimmed, logits)) => (Some(&*trimmed), logits),
            None => (None, target.logits),
        };
        backend.gather(x, &self.rows, &mut self.asking);
        backend.rms_norm(&self.asking, &self.norm, self.epsilon, &mut self.normed);
        backend.matmul(&self.normed, &mut [(self.own_matrix.as_ref().unwrap_or(target.output), logits)]);
        let (queries, answers) = (&self.queries[..self.rows.len()], &mut self.answers[..self.rows.len()]);
        if let Some(selector) = &mut self.selector {
            let projection = selector.project(backend, &self.normed);
            backend.submit_and_read(logits, queries, answers, projection)?;
        } else if self.markov.is_none() {
            backend.submit(logits, queries, answers)?;
        }
        while !self.walks.is_empty() {
            // The bias can lift any token, so candidates have to wait for the choice before them.
            if let Some(markov) = &mut self.markov {
                refill(&mut self.rows, self.walks.iter().map(|walk| walk.rows.start));
                refill(&mut self.previous, self.walks.iter().map(|walk| walk.previous));
                let biased = markov.bias(backend, logits, &self.rows, &self.previous);
                backend.submit(
                    biased,
                    &self.queries[..self.rows.len()],
                    &mut self.answers[..self.rows.len()],
                )?;
            }
            for (index, walk) in self.walks.iter_mut().enumerate() {
                let row = walk.rows.start;
                let candidates = &mut self.answers[if self.markov.is_some() { index } else { row }].best;
                if let Some(trimmed) = trimmed {
                    trimmed.translate(candidates);
                }
                if let Some(selector) = &mut self.selector {
                    selector.rescore(row, walk.previous, candidates);
                }
                // A broken draft's logits may be NaN.
                candidates.retain(|candidate| candidate.logit.is_finite());
                walk.advance(if candidates.is_empty() { None } else { choose(walk.span, candidates) });
            }
            self.walks.retain(|walk| !walk.rows.is_empty());
        }
        Ok(())
    }
}

impl Walk {
    fn advance(&mut self, choice: Option<u32>) {
        match choice {
            Some(token) => (self.rows.start, self.previous) = (self.rows.start + 1, token),
            None => self.rows.start = self.rows.end,
        }
    }
}

pub fn refill<T>(list: &mut Vec<T>, items: impl Iterator<Item = T>) {
    list.clear();
    list.extend(items);
}
