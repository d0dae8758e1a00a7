//! Decides, each round, whether the draft runs and which draft tokens get rows.

use std::time::Duration;

use riffle_model::{Capacity, DraftShape};

use super::acceptance::AcceptanceHistory;
use super::costs::CostModel;
use super::probing::{Allowance, Probes};
use super::ranking::{Prices, Ranking};
use super::{DraftTokens, MAX_DRAFT_TOKENS};

pub struct DraftController {
    pub(super) history: AcceptanceHistory,
    pub(super) probes: Probes,
    exploring: Allowance,
    costs: CostModel,
    ranking: Ranking,
    verify_all: bool,
}

/// The draft tokens on offer for one sequence in one round.
#[derive(Clone, Copy)]
pub struct SequenceDraft {
    /// The best proposal so far, from n-grams or the draft model.
    pub draft_tokens: DraftTokens,
    /// The acceptance rates expected of the draft model. Empty if it is not to run for this sequence.
    pub forecast: DraftTokens,
}

/// A decision to run the draft, for the sequences that still have a forecast.
#[derive(Clone, Copy, Default)]
pub struct DraftDecision {
    pub depth: usize,
    /// The draft model is not expected to pay, and runs only to measure its acceptance rate.
    pub is_probe: bool,
    /// A further pass is not worth its time for a token with less chance than this of being accepted.
    pub least_gain: f64,
    /// What each round will cost in drafting, if the next ones are like this one.
    time: f64,
}

impl DraftController {
    pub fn new(capacity: Capacity, verify_all: bool) -> Self {
        Self {
            history: AcceptanceHistory::default(),
            probes: Probes::new(),
            exploring: Allowance::for_exploring(),
            costs: CostModel::new(capacity.outputs),
            ranking: Ranking::new(capacity.slots * MAX_DRAFT_TOKENS),
            verify_all,
        }
    }

    /// `spare_rows` is for the draft tokens of all sequences together.
    pub fn decide_draft(
        &mut self,
        sequences: &mut [SequenceDraft],
        spare_rows: usize,
        draft: DraftShape,
    ) -> Option<DraftDecision> {
        if !self.verify_all {
            let is_beaten_by_ngrams =
                |sequence: &&mut SequenceDraft| sequence.draft_tokens.worth() >= sequence.forecast.worth();
            sequences
                .iter_mut()
                .filter(is_beaten_by_ngrams)
                .for_each(|sequence| sequence.forecast = DraftTokens::default());
        }
        let spans = sequences.iter().filter(|sequence| sequence.forecast.len() > 0).count();
        let deepest = sequences.iter().map(|sequence| sequence.forecast.len().min(spare_rows)).max()?;
        if deepest == 0 || !(self.verify_all || self.costs.are_known()) {
            return None;
        }
        if self.verify_all {
            return Some(DraftDecision { depth: deepest, ..DraftDecision::default() });
        }

        let pass = self.costs.pass(spans);
        let shallowest = if draft.is_sequential { 1 } else { deepest };
        let (mut best, mut best_rate) = (None, self.rate(sequences, spare_rows, 0, 0.0));
        for depth in shallowest..=deepest {
            let time = if draft.is_sequential { depth as f64 * pass } else { pass };
            let rate = self.rate(sequences, spare_rows, depth, time);
            if rate > best_rate {
                let least_gain = if draft.is_sequential { rate * pass / spans as f64 } else { 0.0 };
                (best, best_rate) = (Some(DraftDecision { depth, is_probe: false, least_gain, time }), rate);
            }
        }
        let probe = DraftDecision { depth: shallowest, is_probe: true, ..DraftDecision::default() };
        best.or_else(|| self.probes.can_afford(pass).then_some(probe))
    }

    /// Cuts each sequence's draft tokens down to those that get a row.
    pub fn share_rows(
        &mut self,
        sequences: &mut [SequenceDraft],
        spare_rows: usize,
        decision: Option<DraftDecision>,
    ) {
        self.ranking.rank(sequences.iter().map(|sequence| sequence.draft_tokens), spare_rows);
        let count = match (self.verify_all, self.costs.are_known()) {
            (true, _) => spare_rows,
            (false, true) => self.best_count(decision.map_or(0.0, |decision| decision.time)),
            (false, false) => 0,
        };
        for (index, sequence) in sequences.iter_mut().enumerate() {
            sequence.draft_tokens = sequence.draft_tokens.first(self.ranking.share(index, count));
        }
    }

    pub fn record_draft(&mut self, spans: usize, passes: usize, took: Duration) {
        self.costs.record_pass(spans, took.as_secs_f64() / passes as f64);
    }

    /// For a step of replies alone.
    pub fn record_step(&mut self, rows: usize, took: Duration) {
        self.costs.record_step(rows, took.as_secs_f64());
        self.exploring.earn(self.costs.expected[rows]);
        self.probes.allowance.earn(self.costs.expected[rows]);
    }

    pub fn record_commit(&mut self, took: Duration) {
        self.costs.record_commit(took.as_secs_f64());
    }

    /// The tokens in a unit of time that can be expected from drafting to `depth`.
    fn rate(&mut self, sequences: &[SequenceDraft], spare_rows: usize, depth: usize, draft: f64) -> f64 {
        let better = |sequence: &SequenceDraft| match sequence.forecast.first(depth) {
            drafted if drafted.worth() > sequence.draft_tokens.worth() => drafted,
            _ => sequence.draft_tokens,
        };
        self.ranking.rank(sequences.iter().map(better), spare_rows);
        self.ranking.best(Prices { steps: &self.costs.expected, commit: self.costs.commit(), draft }).rate()
    }

    /// The number of draft tokens that is expected to be best, or one that may be better if trying it is
    /// affordable.
    fn best_count(&mut self, draft: f64) -> usize {
        let expected = Prices { steps: &self.costs.expected, commit: self.costs.commit(), draft };
        let safe = self.ranking.best(expected);
        let optimistic = self.ranking.best(Prices { steps: &self.costs.optimistic, ..expected });
        let bold = self.ranking.rounds(expected).nth(optimistic.drafted).unwrap_or(safe);
        let loss = bold.time - bold.tokens / safe.rate();
        if bold.drafted != safe.drafted && self.exploring.spend(loss) { bold.drafted } else { safe.drafted }
    }
}
