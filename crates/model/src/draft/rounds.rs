//! The host's side of a proposal: which spans are still proposing, and the one row that each runs next.

use riffle_ops::{Backend, Candidates, LogitsRequest, Place, Result, Step};

use crate::draft::trimmed::Trimmed;
use crate::{Capacity, Choose};

/// More than the top-k that requests usually sample from.
const CANDIDATES: usize = 64;
/// Top-k lets its list grow past twice the size before it prunes.
const CANDIDATE_ROOM: usize = 4 * CANDIDATES;

pub struct Rounds {
    trimmed: Option<Trimmed>,
    /// Every round stands at the first token's position, and sees only what came before that.
    is_anchored: bool,
    step: Step,
    /// For each row of `step`, its span in the caller's step, and its token.
    active: Vec<(usize, u32)>,
    /// The tokens that each active span has proposed so far, and the most that any may.
    proposed: usize,
    depth: usize,
    requests: Vec<LogitsRequest>,
    answers: Vec<Candidates>,
    moves: Vec<(usize, usize)>,
}

impl Rounds {
    pub fn most_spans(capacity: Capacity) -> usize {
        capacity.slots.min(capacity.outputs)
    }

    pub fn new(capacity: Capacity, trimmed: Option<Trimmed>) -> Self {
        let spans = Self::most_spans(capacity);
        let step = Step::with_room(spans, spans, capacity.pages);
        let answer = |_| Candidates { best: Vec::with_capacity(CANDIDATE_ROOM), ..Candidates::default() };
        Self {
            trimmed,
            is_anchored: false,
            step,
            active: Vec::with_capacity(spans),
            proposed: 0,
            depth: 0,
            requests: vec![LogitsRequest { keep: CANDIDATES, ..LogitsRequest::default() }; spans],
            answers: (0..spans).map(answer).collect(),
            moves: Vec::with_capacity(spans),
        }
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

    /// Calls `choose` for each row of `logits`. Returns the old and new rows of the spans that go on.
    pub fn advance<B: Backend>(
        &mut self,
        backend: &mut B,
        logits: &B::Buffer,
        asked: &Step,
        choose: &mut Choose,
    ) -> Result<&[(usize, usize)]> {
        let rows = self.active.len();
        backend.submit(logits, &self.requests[..rows], &mut self.answers[..rows])?;
        self.proposed += 1;
        self.moves.clear();
        for row in 0..rows {
            let (index, candidates) = (self.active[row].0, &mut self.answers[row].best);
            if let Some(trimmed) = &self.trimmed {
                trimmed.translate(candidates);
            }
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
