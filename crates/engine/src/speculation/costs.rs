//! What steps, drafts and commits take on this machine.
//!
//! A longer context or a busy machine slows everything at once. So each cost is kept as a multiple of
//! one `unit`, about a plain step, which follows every step closely; a cost that was measured long ago
//! then still compares with today's.

/// Plain steps that set the unit before anything is compared with it.
const WARM_UP_STEPS: usize = 3;
const UNIT_GAIN: f64 = 0.25;
/// A sample counts as at most this many times its estimate: hiccups only ever make things slower.
const MAX_SURPRISE: f64 = 1.3;
/// A first sample often includes page faults.
const FIRST_WEIGHT: f64 = 0.3;
const MAX_WEIGHT: f64 = 16.0;
/// What is left of a row count's weight after each step.
const AGEING: f64 = 0.997;
/// With one row count known, a step's fixed cost is taken to be that of this many rows.
const ASSUMED_FIXED_ROWS: f64 = 6.0;
const ASSUMED_DRAFT_PASS: f64 = 0.15;

#[derive(Clone, Copy, Default)]
struct CostEstimate {
    cost: f64,
    /// 0 until the cost has been measured.
    weight: f64,
}

impl CostEstimate {
    fn add(&mut self, sample: f64) {
        if self.weight == 0.0 {
            *self = Self { cost: sample, weight: FIRST_WEIGHT };
        } else {
            self.weight = (self.weight + 1.0).min(MAX_WEIGHT);
            self.cost += (sample.min(self.cost * MAX_SURPRISE) - self.cost) / self.weight;
        }
    }

    /// A lone sample is only believed if it is good news.
    fn or(self, assumed: f64) -> f64 {
        match self.weight {
            0.0 => assumed,
            ..1.0 => self.cost.min(assumed),
            _ => self.cost,
        }
    }
}

pub struct CostModel {
    /// In seconds.
    unit: f64,
    steps_seen: usize,
    /// The measured cost of a step, by its rows.
    steps: Vec<CostEstimate>,
    /// One pass of the draft, by spans.
    passes: Vec<CostEstimate>,
    commit: CostEstimate,
    /// The cost of a step by its rows, with the unmeasured counts filled in.
    pub expected: Vec<f64>,
    /// The least that a step could plausibly cost, by its rows, given how little has been measured.
    pub optimistic: Vec<f64>,
}

impl CostModel {
    pub fn new(max_rows: usize) -> Self {
        let (steps, ones) = (vec![CostEstimate::default(); max_rows + 1], vec![1.0; max_rows + 1]);
        let (passes, commit) = (steps.clone(), CostEstimate::default());
        Self {
            unit: f64::INFINITY,
            steps_seen: 0,
            steps,
            passes,
            commit,
            expected: ones.clone(),
            optimistic: ones,
        }
    }

    pub fn are_known(&self) -> bool {
        self.steps_seen >= WARM_UP_STEPS
    }

    pub fn pass(&self, spans: usize) -> f64 {
        self.passes[1..=spans].iter().fold(ASSUMED_DRAFT_PASS, |fewer, estimate| estimate.or(fewer))
    }

    pub fn commit(&self) -> f64 {
        self.commit.or(0.0)
    }

    pub fn record_pass(&mut self, spans: usize, seconds: f64) {
        self.passes[spans].add(seconds / self.unit);
    }

    pub fn record_commit(&mut self, seconds: f64) {
        // So small a time varies by more than any limit on surprise, and may be 0.
        self.commit.cost = self.commit.cost.max(1e-3);
        self.commit.add(seconds / self.unit);
    }

    pub fn record_step(&mut self, rows: usize, seconds: f64) {
        let seconds = seconds.max(1e-9);
        if self.are_known() {
            // Weights never reach 0, which would mean unmeasured.
            let measured = self.steps.iter_mut().filter(|estimate| estimate.weight > 0.01);
            measured.for_each(|estimate| estimate.weight *= AGEING);
            self.steps[rows].add(seconds / self.unit);
            let sample = seconds / self.steps[rows].cost;
            self.unit += UNIT_GAIN * (sample.min(self.unit * MAX_SURPRISE) - self.unit);
        } else {
            self.unit = self.unit.min(seconds);
            self.steps.fill(CostEstimate::default());
            self.steps[rows] = CostEstimate { cost: 1.0, weight: WARM_UP_STEPS as f64 };
        }
        self.steps_seen += 1;
        self.fill_gaps();
    }

    /// Straight lines between the row counts that are known, and on from the last.
    fn fill_gaps(&mut self) {
        let estimates = self.steps.iter().enumerate().filter(|(_, estimate)| estimate.weight > 0.0);
        let mut known = estimates.map(|(rows, estimate)| (rows, estimate.cost));
        let Some(first) = known.next() else { return };
        self.expected[..=first.0].fill(first.1);
        let (mut last, mut slope) = (first, first.1 / (first.0 as f64 + ASSUMED_FIXED_ROWS));
        for (rows, cost) in known {
            // Rows cost no more together than apart, so anything beyond that was a hiccup.
            let cost = cost.min(last.1 * rows.div_ceil(last.0) as f64);
            let rise = (cost - last.1) / (rows - last.0) as f64;
            (last.0..=rows).for_each(|at| self.expected[at] = last.1 + rise * (at - last.0) as f64);
            (last, slope) = ((rows, cost), (cost - first.1).max(0.0) / (rows - first.0) as f64);
        }
        (last.0..self.steps.len()).for_each(|at| self.expected[at] = last.1 + slope * (at - last.0) as f64);

        // Costs climb in stairs, so a count that is little known may cost no more than the one below.
        let mut below = first.1 / 2.0;
        for ((optimistic, &expected), estimate) in
            self.optimistic.iter_mut().zip(&self.expected).zip(&self.steps).skip(1)
        {
            let doubt = 1.0 / (1.0 + 2.0 * estimate.weight);
            *optimistic = expected - doubt.min(0.75) * (expected - below).max(0.0);
            below = *optimistic;
        }
    }
}
