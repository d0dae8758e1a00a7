//! The fake model's draft.

use riffle_model::{Choose, DraftShape};
use riffle_ops::{Candidates, LogitsRequest, Result, Step};

use super::{FakeModel, Work};

type WriteLogits = dyn FnMut(&[u32], &mut [f32]) -> Result<()> + Send;

pub(super) struct FakeDraft {
    pub shape: DraftShape,
    write_logits: Box<WriteLogits>,
    logits_request: LogitsRequest,
    answer: Candidates,
    /// For each slot, the length of the context that was noted since its last proposal.
    pub noted: Vec<Option<usize>>,
}

impl<F: FnMut(&[u32], &mut [f32]) -> Result<()>> FakeModel<F> {
    /// `write_logits` is given a whole sequence, with what has been proposed so far.
    pub fn with_draft(
        self,
        shape: DraftShape,
        write_logits: impl FnMut(&[u32], &mut [f32]) -> Result<()> + Send + 'static,
    ) -> Self {
        let (write_logits, logits_request) =
            (Box::new(write_logits), LogitsRequest { keep: 16, ..LogitsRequest::default() });
        let answer = Candidates { best: Vec::with_capacity(self.logits.len()), ..Candidates::default() };
        let noted = vec![None; self.capacity.slots];
        Self { draft: Some(FakeDraft { shape, write_logits, logits_request, answer, noted }), ..self }
    }

    /// Writes over all the scratch that it is shown, so that misplaced scratch is found out.
    pub(super) fn run_draft(&mut self, step: &Step, depth: usize, choose: &mut Choose) -> Result<()> {
        assert!(step.tokens().len() <= self.capacity.rows.min(self.capacity.outputs));
        let mut passes = 1;
        for (index, span) in step.spans().iter().enumerate() {
            self.read_back(step, span, std::iter::repeat(u32::MAX));
            self.sequence.truncate(span.past);
            self.sequence.push(step.tokens()[span.rows.start]);
            let draft = self.draft.as_mut().expect("there is no draft to ask");
            assert_eq!(draft.noted[span.slot].take(), Some(span.past + 1));
            assert!(depth <= draft.shape.depth && span.rows.len() <= draft.shape.rows);
            for pass in 1..=depth.min(span.rows.len() - 1) {
                passes = passes.max(if draft.shape.is_sequential { pass } else { 1 });
                (draft.write_logits)(&self.sequence, &mut self.logits)?;
                draft.logits_request.answer(&self.logits, &mut draft.answer);
                let Some(token) = choose(index, &mut draft.answer.best) else { break };
                assert!(draft.answer.best.iter().any(|candidate| candidate.token == token));
                self.sequence.push(token);
            }
        }
        (0..passes).for_each(|_| (self.meter)(Work::DraftPass));
        Ok(())
    }
}
