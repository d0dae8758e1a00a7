//! Runs a model's steps against the clock.

use std::time::{Duration, Instant};

use anyhow::Result;
use riffle_model::{Capacity, DraftShape, Model};
use riffle_ops::conformance::Random;
use riffle_ops::{Candidates, LogitsRequest, PAGE_TOKENS, Place, Step};

use super::work::Work;

/// Candidates asked of each row of logits, as under the default sampling.
const TOP_K: usize = 20;

/// Feeds one sequence of random tokens, which spreads the rows over the experts.
pub struct Driver {
    pub model: Box<dyn Model>,
    random: Random,
    pages: Vec<u32>,
    step: Step,
    requests: Vec<LogitsRequest>,
    answers: Vec<Candidates>,
}

impl Driver {
    pub fn new(model: Box<dyn Model>) -> Self {
        let Capacity { outputs, pages, .. } = model.capacity();
        Self {
            model,
            random: Random::new(0),
            pages: (0..pages as u32).collect(),
            step: Step::default(),
            requests: vec![LogitsRequest { keep: TOP_K, ..LogitsRequest::default() }; outputs],
            answers: vec![Candidates::default(); outputs],
        }
    }

    pub fn time(&mut self, work: Work, mut past: usize) -> Result<Duration> {
        let mut time = Duration::ZERO;
        for (rows, outputs) in work.steps() {
            let tokens: Vec<_> =
                (0..rows).map(|_| self.random.below(self.model.vocabulary()) as u32).collect();
            let speculative = self.model.draft().is_some() && rows > 1 && rows == outputs;
            self.step.clear();
            self.step.push(&tokens, Place { past, pages: &self.pages, slot: 0, speculative }, outputs);
            let began = Instant::now();
            self.model.forward(&self.step, &self.requests[..outputs], &mut self.answers[..outputs])?;
            if speculative {
                self.model.commit(0, rows);
            }
            time += began.elapsed();
            past += rows;
        }
        Ok(time)
    }

    /// Fills the context with copies of one page, which cost the same to attend to as real text and take
    /// far less time to make.
    pub fn fill_context(&mut self) -> Result<()> {
        self.time(Work::Prefill { tokens: PAGE_TOKENS }, 0)?;
        let mut page = vec![0; self.model.page_bytes()];
        self.model.export_page(0, &mut page)?;
        self.pages[1..].iter().for_each(|&to| self.model.import_page(&page, to));
        // A GPU may not have copied them yet.
        Ok(self.model.export_page(0, &mut page)?)
    }

    pub fn time_draft(&mut self, draft: DraftShape, past: usize) -> Result<Duration> {
        self.step.clear();
        self.step.push(
            &vec![0; draft.rows],
            Place { past, pages: &self.pages, slot: 0, speculative: true },
            0,
        );
        let began = Instant::now();
        self.model.propose(&self.step, draft.depth, &mut |_, candidates| Some(candidates.first()?.token))?;
        Ok(began.elapsed())
    }
}
