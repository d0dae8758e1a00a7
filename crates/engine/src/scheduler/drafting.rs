//! Gives each decoding sequence its draft tokens for the next step.
//!
//! Their rows go into the sequence's own last page, past anything that a cache entry there holds, or into a
//! lookahead page allocated for the round. Only spare pages are used for that, after every request has the
//! pages it needs, and they are freed before the next step is planned. So speculation never preempts or
//! delays a request.

use riffle_model::{Capacity, DraftShape, Model};
use riffle_ops::{Candidate, Step};

use super::{Batch, RunningSequence, Scheduler};
use crate::Speculation;
use crate::panics::catch_panic;
use crate::speculation::{DraftController, DraftDecision, DraftTokens, MAX_DRAFT_TOKENS, SequenceDraft};
use crate::step_context::{Clock, StepContext};

pub struct Drafting {
    pub controller: DraftController,
    pub uses_ngrams: bool,
    verify_all: bool,
    draft: Option<DraftShape>,
    /// The most draft tokens for one reply, and the most rows for all replies.
    max_draft_tokens: usize,
    max_rows: usize,
    /// One for each decoding sequence. Those are sorted to the front of the running requests.
    sequence_drafts: Vec<SequenceDraft>,
    step: Step,
    /// For each of the step's spans, its index in `sequence_drafts`.
    drafted: Vec<usize>,
}

impl Drafting {
    pub fn new(model: &dyn Model, Speculation { ngrams, verify_all }: Speculation) -> Self {
        let capacity @ Capacity { rows, outputs, slots, speculative_rows, .. } = model.capacity();
        let has_source = ngrams || model.draft().is_some();
        let max_draft_tokens =
            if has_source { speculative_rows.saturating_sub(1).min(MAX_DRAFT_TOKENS) } else { 0 };
        Self {
            controller: DraftController::new(capacity, verify_all),
            uses_ngrams: ngrams && max_draft_tokens > 0,
            verify_all,
            draft: model.draft(),
            max_draft_tokens,
            max_rows: rows.min(outputs),
            sequence_drafts: Vec::with_capacity(slots),
            step: Step::with_room(rows, slots, capacity.pages),
            drafted: Vec::with_capacity(slots),
        }
    }
}

impl Scheduler {
    /// Chooses the draft tokens of every decoding sequence. `batch` must still be empty.
    pub(super) fn speculate(&mut self, batch: &mut Batch, ctx: &mut StepContext, clock: Clock) {
        let Drafting { controller, sequence_drafts, draft, max_draft_tokens, max_rows, .. } =
            &mut self.drafting;
        if *max_draft_tokens == 0 {
            return;
        }
        self.running.sort_unstable_by_key(|running| !running.sequence.is_decoding());
        sequence_drafts.clear();
        for RunningSequence { sequence, .. } in
            self.running.iter_mut().filter(|one| one.sequence.is_decoding())
        {
            // The last token of a reply needs no row.
            let rows = self.cache.token_capacity(&sequence.block_table).min(sequence.limit - 1)
                - sequence.block_table.computed();
            let room = (rows - 1).min(*max_draft_tokens);
            let draft_tokens = sequence.proposer.look_up(sequence.block_table.tokens(), room, controller);
            let forecast =
                sequence.proposer.forecast(draft.map_or(0, |draft| draft.depth.min(room)), controller);
            sequence_drafts.push(SequenceDraft { draft_tokens, forecast });
        }
        // Prompts keep half of the rows that are left, and an output each.
        let (replies, prompts) = (sequence_drafts.len(), self.running.len() - sequence_drafts.len());
        let rows_left = (batch.free_rows() - replies) / if prompts > 0 { 2 } else { 1 };
        let spare_rows = rows_left.min(*max_rows - replies - prompts);

        let decision = draft.and_then(|draft| controller.decide_draft(sequence_drafts, spare_rows, draft));
        if let Some((draft, decision)) = draft.zip(decision) {
            self.lay_out_proposal(draft, decision, ctx);
            self.propose(decision, batch, ctx, clock);
        }
        let Drafting { controller, sequence_drafts, .. } = &mut self.drafting;
        controller.share_rows(sequence_drafts, spare_rows, decision);
        for (RunningSequence { sequence, .. }, sequence_draft) in self.running.iter_mut().zip(sequence_drafts)
        {
            let rows = self.cache.allocate_lookahead(
                &mut sequence.block_table,
                1 + sequence_draft.draft_tokens.len(),
                ctx,
            );
            sequence.draft_tokens = sequence_draft.draft_tokens.first(rows - 1);
        }
    }

    fn propose(&mut self, decision: DraftDecision, batch: &mut Batch, ctx: &mut StepContext, clock: Clock) {
        let Drafting { controller, sequence_drafts, step, drafted, draft, verify_all, .. } =
            &mut self.drafting;
        if drafted.is_empty() {
            return;
        }
        let (mut deepest, logits_request) = (1, batch.scratch_logits_request());
        let mut choose = |span: usize, candidates: &mut [Candidate]| {
            let (sequence, forecast) =
                (&mut self.running[drafted[span]].sequence, &sequence_drafts[drafted[span]].forecast);
            let depth = sequence.proposer.proposal().len() + 1;
            deepest = deepest.max(depth);
            let (token, confidence) = sequence.pick(candidates, logits_request)?;
            sequence.proposer.extend_proposal(token, confidence, controller);
            let next_gain = sequence.proposer.proposal().gains().last()? * forecast.chance(depth);
            let goes_on = depth < forecast.len().min(decision.depth) && next_gain >= decision.least_gain;
            (goes_on && sequence.advance_speculatively(token)).then_some(token)
        };
        let began = clock();
        let outcome =
            catch_panic(|| ctx.model.propose(step, decision.depth, &mut choose).map_err(|e| e.to_string()));
        batch.drafting_took = clock() - began;
        let passes = if draft.is_some_and(|draft| draft.is_sequential) { deepest } else { 1 };
        controller.record_draft(drafted.len(), passes, batch.drafting_took);

        for &index in drafted.iter() {
            let (sequence, sequence_draft) = (&mut self.running[index].sequence, &mut sequence_drafts[index]);
            sequence.roll_back();
            let proposal = sequence.proposer.proposal();
            sequence_draft.draft_tokens = proposal.merge(if *verify_all {
                DraftTokens::default()
            } else {
                sequence_draft.draft_tokens
            });
        }
        // A lost device is no fault of the draft, and fails the step that follows.
        if let Some(cause) = outcome.err().filter(|_| !ctx.model.is_lost()) {
            tracing::warn!("the draft failed, and will not be used again: {cause}");
            *draft = None;
        }
    }

    /// A span for each sequence that is to be drafted for, with as much scratch room as can be had.
    fn lay_out_proposal(&mut self, draft: DraftShape, decision: DraftDecision, ctx: &mut StepContext) {
        let Drafting { controller, sequence_drafts, step, drafted, max_draft_tokens, max_rows, .. } =
            &mut self.drafting;
        step.clear();
        drafted.clear();
        let is_asked = |&index: &usize| sequence_drafts[index].forecast.len() > 0;
        let share = *max_rows / (0..sequence_drafts.len()).filter(is_asked).count();
        for index in (0..sequence_drafts.len()).filter(is_asked) {
            let RunningSequence { sequence, slot } = &mut self.running[index];
            let past = sequence.block_table.computed();
            let wanted = draft.rows.min(share).min(*max_draft_tokens + 1).min(sequence.limit - past);
            let rows = self.cache.allocate_lookahead(&mut sequence.block_table, wanted, ctx);
            if rows > 1 || rows == draft.rows {
                sequence.push(step, &[sequence.pending()[0]; MAX_DRAFT_TOKENS + 1][..rows], *slot, true, 0);
                ctx.model.note_context(*slot as usize, sequence.block_table.tokens());
                sequence.proposer.begin_proposal(decision.is_probe, controller);
                drafted.push(index);
            }
        }
    }
}
