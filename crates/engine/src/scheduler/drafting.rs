//! Gives each reply its guesses for the next step.
//!
//! Rows beyond a reply's last token go into its own last page, past anything that a point there holds,
//! or into a page borrowed for the round. Only spare pages are borrowed, after every request has had
//! its due, and they go back before the next is planned. So guessing never suspends or delays anyone.

use riffle_model::{Capacity, DraftShape, Model};
use riffle_ops::{Candidate, Step};

use super::batch::grown_step;
use super::{Batch, Clock, Running, Scheduler};
use crate::Speculation;
use crate::cache::World;
use crate::residence::contain;
use crate::speculation::{Controller, Guesses, Lane, MAX_GUESSES, Order};

pub struct Drafting {
    pub controller: Controller,
    pub uses_ngrams: bool,
    verify_all: bool,
    draft: Option<DraftShape>,
    /// The most guesses for one reply, and the most rows for all replies.
    max_guesses: usize,
    max_rows: usize,
    /// One for each of the first running requests, which are the replies.
    lanes: Vec<Lane>,
    step: Step,
    /// The lane of each of the step's spans.
    drafted: Vec<usize>,
}

impl Drafting {
    pub fn new(model: &dyn Model, Speculation { ngrams, verify_all }: Speculation) -> Self {
        let capacity @ Capacity { rows, outputs, slots, speculative_rows, .. } = model.capacity();
        let has_source = ngrams || model.draft().is_some();
        let max_guesses = if has_source { speculative_rows.saturating_sub(1).min(MAX_GUESSES) } else { 0 };
        Self {
            controller: Controller::new(capacity, verify_all),
            uses_ngrams: ngrams && max_guesses > 0,
            verify_all,
            draft: model.draft(),
            max_guesses,
            max_rows: rows.min(outputs),
            lanes: Vec::with_capacity(slots),
            step: grown_step(capacity),
            drafted: Vec::with_capacity(slots),
        }
    }
}

impl Scheduler {
    /// `batch` is still empty.
    pub(super) fn guess(&mut self, batch: &mut Batch, world: &mut World, clock: Clock) {
        let Drafting { controller, lanes, draft, max_guesses, max_rows, .. } = &mut self.drafting;
        if *max_guesses == 0 {
            return;
        }
        self.running.sort_unstable_by_key(|running| !running.sequence.is_decoding());
        lanes.clear();
        for Running { sequence, .. } in self.running.iter_mut().filter(|one| one.sequence.is_decoding()) {
            // The last token of a reply needs no row.
            let rows = self.cache.reach(&sequence.lease).min(sequence.limit - 1) - sequence.lease.computed();
            let room = (rows - 1).min(*max_guesses);
            let guesses = sequence.guesser.look_up(sequence.lease.tokens(), room, controller);
            let forecast =
                sequence.guesser.forecast(draft.map_or(0, |draft| draft.depth.min(room)), controller);
            lanes.push(Lane { guesses, forecast });
        }
        // Prompts keep half of the rows that are left, and an output each.
        let (replies, prompts) = (lanes.len(), self.running.len() - lanes.len());
        let rows_left = (batch.free_rows() - replies) / if prompts > 0 { 2 } else { 1 };
        let spare_rows = rows_left.min(*max_rows - replies - prompts);

        let order = draft.and_then(|draft| controller.order_draft(lanes, spare_rows, draft));
        if let Some((draft, order)) = draft.zip(order) {
            self.lay_out_proposal(draft, order, world);
            self.propose(order, batch, world, clock);
        }
        let Drafting { controller, lanes, .. } = &mut self.drafting;
        controller.share_rows(lanes, spare_rows, order);
        for (Running { sequence, .. }, lane) in self.running.iter_mut().zip(lanes) {
            let rows = self.cache.borrow(&mut sequence.lease, 1 + lane.guesses.len(), world);
            sequence.guesses = lane.guesses.first(rows - 1);
        }
    }

    fn propose(&mut self, order: Order, batch: &mut Batch, world: &mut World, clock: Clock) {
        let Drafting { controller, lanes, step, drafted, draft, verify_all, .. } = &mut self.drafting;
        if drafted.is_empty() {
            return;
        }
        let (mut deepest, query) = (1, batch.idle_query());
        let mut choose = |span: usize, candidates: &mut [Candidate]| {
            let (sequence, forecast) =
                (&mut self.running[drafted[span]].sequence, &lanes[drafted[span]].forecast);
            let depth = sequence.guesser.proposal().len() + 1;
            deepest = deepest.max(depth);
            let (token, confidence) = sequence.pick(candidates, query)?;
            sequence.guesser.extend_proposal(token, confidence, controller);
            let next_gain = sequence.guesser.proposal().gains().last()? * forecast.chance(depth);
            let goes_on = depth < forecast.len().min(order.depth) && next_gain >= order.least_gain;
            (goes_on && sequence.suppose(token)).then_some(token)
        };
        let began = clock();
        let outcome =
            contain(|| world.model.propose(step, order.depth, &mut choose).map_err(|e| e.to_string()));
        batch.drafting_took = clock() - began;
        let passes = if draft.is_some_and(|draft| draft.is_sequential) { deepest } else { 1 };
        controller.record_draft(drafted.len(), passes, batch.drafting_took);

        for &index in drafted.iter() {
            let (sequence, lane) = (&mut self.running[index].sequence, &mut lanes[index]);
            sequence.retract();
            let proposal = sequence.guesser.proposal();
            lane.guesses = proposal.merge(if *verify_all { Guesses::default() } else { lane.guesses });
        }
        // A lost device is no fault of the draft, and fails the step that follows.
        if let Some(cause) = outcome.err().filter(|_| !world.model.is_lost()) {
            tracing::warn!("the draft failed, and will not be used again: {cause}");
            *draft = None;
        }
    }

    /// A span for each lane that is to be drafted for, with as much scratch room as can be had.
    fn lay_out_proposal(&mut self, draft: DraftShape, order: Order, world: &mut World) {
        let Drafting { controller, lanes, step, drafted, max_guesses, max_rows, .. } = &mut self.drafting;
        step.clear();
        drafted.clear();
        let is_asked = |&index: &usize| lanes[index].forecast.len() > 0;
        let share = *max_rows / (0..lanes.len()).filter(is_asked).count();
        for index in (0..lanes.len()).filter(is_asked) {
            let Running { sequence, slot } = &mut self.running[index];
            let past = sequence.lease.computed();
            let wanted = draft.rows.min(share).min(*max_guesses + 1).min(sequence.limit - past);
            let rows = self.cache.borrow(&mut sequence.lease, wanted, world);
            if rows > 1 || rows == draft.rows {
                sequence.push(step, &[sequence.pending()[0]; MAX_GUESSES + 1][..rows], *slot, true, 0);
                sequence.guesser.begin_proposal(order.is_probe, controller);
                drafted.push(index);
            }
        }
    }
}
