//! Decides, each round, whether the draft runs and which guesses get rows.

use std::time::Duration;

use riffle_model::{Capacity, DraftShape};

use super::acceptance::Record;
use super::costs::Costs;
use super::probing::{Allowance, Probes};
use super::ranking::{Prices, Ranking};
use super::{Guesses, MAX_GUESSES};

pub struct Controller {
    pub(super) record: Record,
    pub(super) probes: Probes,
    exploring: Allowance,
    costs: Costs,
    ranking: Ranking,
    verify_all: bool,
}

/// One reply in one round.
#[derive(Clone, Copy)]
pub struct Lane {
    /// The best so far.
    pub guesses: Guesses,
    /// What the draft can be expected to give. Empty if it is not to be asked.
    pub forecast: Guesses,
}

/// A decision to run the draft, for the lanes that still have a forecast.
#[derive(Clone, Copy, Default)]
pub struct Order {
    pub depth: usize,
    /// It is not expected to pay, and runs only to be scored.
    pub is_probe: bool,
    /// A further pass is not worth its time for a token with less chance than this of being accepted.
    pub least_gain: f64,
    /// What each round will cost in drafting, if the next ones are like this one.
    time: f64,
}

impl Controller {
    pub fn new(capacity: Capacity, verify_all: bool) -> Self {
        Self {
            record: Record::default(),
            probes: Probes::new(),
            exploring: Allowance::for_exploring(),
            costs: Costs::new(capacity.outputs),
            ranking: Ranking::new(capacity.slots * MAX_GUESSES),
            verify_all,
        }
    }

    /// `spare_rows` is for the guesses of all lanes together.
    pub fn order_draft(&mut self, lanes: &mut [Lane], spare_rows: usize, draft: DraftShape) -> Option<Order> {
        if !self.verify_all {
            let is_outdone = |lane: &&mut Lane| lane.guesses.worth() >= lane.forecast.worth();
            lanes.iter_mut().filter(is_outdone).for_each(|lane| lane.forecast = Guesses::default());
        }
        let spans = lanes.iter().filter(|lane| lane.forecast.len() > 0).count();
        let deepest = lanes.iter().map(|lane| lane.forecast.len().min(spare_rows)).max()?;
        if deepest == 0 || !(self.verify_all || self.costs.are_known()) {
            return None;
        }
        if self.verify_all {
            return Some(Order { depth: deepest, ..Order::default() });
        }

        let pass = self.costs.pass(spans);
        let shallowest = if draft.is_sequential { 1 } else { deepest };
        let (mut best, mut best_rate) = (None, self.rate(lanes, spare_rows, 0, 0.0));
        for depth in shallowest..=deepest {
            let time = if draft.is_sequential { depth as f64 * pass } else { pass };
            let rate = self.rate(lanes, spare_rows, depth, time);
            if rate > best_rate {
                let least_gain = if draft.is_sequential { rate * pass / spans as f64 } else { 0.0 };
                (best, best_rate) = (Some(Order { depth, is_probe: false, least_gain, time }), rate);
            }
        }
        let probe = Order { depth: shallowest, is_probe: true, ..Order::default() };
        best.or_else(|| self.probes.can_afford(pass).then_some(probe))
    }

    /// Cuts each lane's guesses down to those that get a row.
    pub fn share_rows(&mut self, lanes: &mut [Lane], spare_rows: usize, order: Option<Order>) {
        self.ranking.rank(lanes.iter().map(|lane| lane.guesses), spare_rows);
        let guesses = match (self.verify_all, self.costs.are_known()) {
            (true, _) => spare_rows,
            (false, true) => self.best_count(order.map_or(0.0, |order| order.time)),
            (false, false) => 0,
        };
        for (index, lane) in lanes.iter_mut().enumerate() {
            lane.guesses = lane.guesses.first(self.ranking.share(index, guesses));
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
    fn rate(&mut self, lanes: &[Lane], spare_rows: usize, depth: usize, draft: f64) -> f64 {
        let better = |lane: &Lane| match lane.forecast.first(depth) {
            drafted if drafted.worth() > lane.guesses.worth() => drafted,
            _ => lane.guesses,
        };
        self.ranking.rank(lanes.iter().map(better), spare_rows);
        self.ranking.best(Prices { steps: &self.costs.expected, commit: self.costs.commit(), draft }).rate()
    }

    /// The count that is expected to be best, or one that may be better if trying it is affordable.
    fn best_count(&mut self, draft: f64) -> usize {
        let expected = Prices { steps: &self.costs.expected, commit: self.costs.commit(), draft };
        let safe = self.ranking.best(expected);
        let hoped = self.ranking.best(Prices { steps: &self.costs.hoped, ..expected });
        let bold = self.ranking.rounds(expected).nth(hoped.guesses).unwrap_or(safe);
        let loss = bold.time - bold.tokens / safe.rate();
        if bold.guesses != safe.guesses && self.exploring.spend(loss) { bold.guesses } else { safe.guesses }
    }
}
