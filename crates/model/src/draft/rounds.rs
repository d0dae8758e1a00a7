//! The host's side of a proposal: which spans are still proposing, and the one row that each runs next.

use riffle_ops::{Backend, Place, Result, Step};

use super::trimmed::Trimmed;
use super::{Scorer, Target};
use crate::Choose;
use crate::loader::Loader;
use crate::nn::Pass;
use crate::weights::Weight;

/// More than the top-k that requests usually sample from.
const CANDIDATES: usize = 64;

pub struct Rounds<B: Backend> {
    pub scorer: Scorer<B>,
    /// Every round stands at the first token's position, and sees only what came before that.
    is_anchored: bool,
    step: Step,
    /// For each row of `step`, its span in the caller's step, and its token.
    active: Vec<(usize, u32)>,
    /// The tokens that each active span has proposed so far, and the most that any may.
    proposed: usize,
    depth: usize,
    moves: Vec<(usize, usize)>,
}

impl<B: Backend> Rounds<B> {
    pub fn most_spans(loader: &Loader<B>) -> usize {
        loader.capacity.slots.min(loader.capacity.outputs)
    }

    /// `head` is the draft's output matrix, unless it uses the target's.
    pub fn load(
        loader: &mut Loader<B>,
        head: Option<Weight>,
        trimmed: Option<&Trimmed>,
    ) -> crate::Result<Self> {
        let spans = Self::most_spans(loader);
        Ok(Self {
            scorer: Scorer::load(loader, head, trimmed, [spans, CANDIDATES])?,
            is_anchored: false,
            step: Step::with_room(spans, spans, loader.capacity.pages),
            active: Vec::with_capacity(spans),
            proposed: 0,
            depth: 0,
            moves: Vec::with_capacity(spans),
        })
    }

    pub fn anchored(self) -> Self {
        Self { is_anchored: true, ..self }
    }

    /// The next round's rows. It has no spans once every proposal has ended.
    pub fn step(&self) -> &Step {
        &self.step
    }

    pub fn start(&mut self, asked: &Step, depth: usize) {
        (self.proposed, self.depth) = (0, depth);
        self.active.clear();
        for (index, span) in asked.spans().iter().enumerate() {
            if self.has_room(asked, index) {
                self.active.push((index, asked.tokens()[span.rows.start]));
            }
        }
        self.fill_step(asked);
    }

    /// Scores each row of `normed` and calls `choose` for it. Returns the old and new rows of the spans that go on.
    pub fn advance(
        &mut self,
        pass: &mut Pass<B>,
        target: Target<B>,
        normed: &B::Buffer,
        choose: &mut Choose,
    ) -> Result<&[(usize, usize)]> {
        let (asked, rows) = (pass.step, self.active.len());
        self.scorer.submit(pass, target, (normed, rows), None)?;
        self.proposed += 1;
        self.moves.clear();
        for row in 0..rows {
            let index = self.active[row].0;
            let candidates = self.scorer.take_candidates(asked.spans()[index].slot, row, row);
            // Broken weights can leave nothing but NaN.
            let chosen = if candidates.is_empty() { None } else { choose(index, candidates) };
            if let Some(token) = chosen.filter(|_| self.has_room(asked, index)) {
                self.active[self.moves.len()] = (index, token);
                self.moves.push((row, self.moves.len()));
            }
        }
        self.active.truncate(self.moves.len());
        self.fill_step(asked);
        Ok(&self.moves)
    }

    /// A span has a row for its first token, and one for each that may be proposed.
    fn has_room(&self, asked: &Step, index: usize) -> bool {
        let span = &asked.spans()[index];
        self.proposed < self.depth.min(span.rows.len() - 1) && (span.past > 0 || !self.is_anchored)
    }

    fn fill_step(&mut self, asked: &Step) {
        self.step.clear();
        for (row, &(index, token)) in self.active.iter().enumerate() {
            let span = &asked.spans()[index];
            let moved = if self.is_anchored { 0 } else { self.proposed };
            let (past, pages) = (span.past + moved - usize::from(self.is_anchored), asked.pages(span));
            self.step.push(&[token], Place { past, pages, slot: span.slot, speculative: true }, 0);
            self.step.positions_mut()[row] = asked.positions()[span.rows.start + moved];
        }
    }
}
