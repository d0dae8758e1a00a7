//! Times the steps of a synthetic model, each against the device's ceilings.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use riffle::hardware::STEP_ROWS;
use riffle_doctor::{Cost, Synthetic};
use riffle_model::{Capacity, Model};
use riffle_ops::{Ceilings, KvFormat, PAGE_TOKENS};
use serde::Serialize;

use super::driver::Driver;
use super::work::Work;

pub const DEPTHS: [usize; 2] = [0, 32 << 10];
/// Straight after loading, steps are slower.
const WARM_UP: Duration = Duration::from_secs(1);
/// A test that takes this long is run once: warming up would change little.
const SLOW: Duration = Duration::from_secs(2);
/// A quicker one is repeated for at least this long, so that the device's clocks have risen.
const LEAST_TIME: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub enum Test {
    /// A step with logits for every row.
    Rows(usize),
    /// A prompt, with logits for its last row.
    Prefill(usize),
    /// The draft's proposal, and the step that verifies and commits it.
    Round,
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows(1) => write!(f, "1 row"),
            Self::Rows(rows) | Self::Prefill(rows) => write!(f, "{rows} rows"),
            Self::Round => write!(f, "round"),
        }
    }
}

impl Test {
    pub(super) fn work(self) -> Work {
        match self {
            Self::Rows(rows) => Work::Decode { rows, steps: 1 },
            Self::Prefill(tokens) => Work::Prefill { tokens },
            Self::Round => Work::Decode { rows: Synthetic::BLOCK, steps: 1 },
        }
    }

    pub(super) fn run(self, driver: &mut Driver, depth: usize) -> Result<Duration> {
        let draft = driver.model.draft().filter(|_| matches!(self, Self::Round));
        let proposal = draft.map(|draft| driver.time_draft(draft, depth)).transpose()?;
        Ok(proposal.unwrap_or_default() + driver.time(self.work(), depth)?)
    }

    fn rows(self) -> usize {
        self.work().steps().iter().map(|(rows, _)| rows).sum()
    }
}

/// What a model must be loaded with to take these tests down to this depth.
pub fn capacity(synthetic: &Synthetic, tests: &[Test], depth: usize) -> Capacity {
    let outputs = tests.iter().flat_map(|test| test.work().steps()).fold(1, |most, step| step.1.max(most));
    let rows = tests.iter().map(|test| test.rows()).fold(PAGE_TOKENS, usize::max);
    let speculative_rows = if synthetic.has_draft() { outputs } else { 0 };
    Capacity {
        rows: STEP_ROWS,
        outputs,
        pages: (depth + rows).div_ceil(PAGE_TOKENS),
        slots: 1,
        speculative_rows,
    }
}

#[derive(Serialize)]
pub struct Line {
    pub test: String,
    pub depth: usize,
    pub ms: f64,
    pub tok_s: f64,
    pub gb_s: f64,
    pub gmac_s: f64,
    /// The share that was reached of the nearer ceiling.
    pub share: f64,
    /// The nearer ceiling: `memory` or `arithmetic`.
    pub bound: &'static str,
}

impl Line {
    pub const HEADING: &str =
        "test       depth          ms       tok/s      GB/s    GMAC/s  share of the ceiling";

    fn new(test: Test, depth: usize, cost: Cost, time: Duration, ceilings: Ceilings) -> Self {
        let seconds = time.as_secs_f64();
        let (bytes, macs) = (cost.bytes / seconds, cost.macs / seconds);
        let (memory, arithmetic) = (bytes / ceilings.bytes_per_second, macs / ceilings.macs_per_second);
        Self {
            test: test.to_string(),
            depth,
            ms: seconds * 1e3,
            tok_s: test.rows() as f64 / seconds,
            gb_s: bytes / 1e9,
            gmac_s: macs / 1e9,
            share: memory.max(arithmetic),
            bound: if memory >= arithmetic { "memory" } else { "arithmetic" },
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { test, depth, ms, tok_s, gb_s, gmac_s, share, bound } = self;
        let percent = 100.0 * share;
        write!(
            f,
            "{test:<9}{depth:>7}{ms:>12.2}{tok_s:>12.1}{gb_s:>10.1}{gmac_s:>10.1}{percent:>6.1}% of {bound}"
        )
    }
}

pub fn describe(Ceilings { bytes_per_second, macs_per_second, instructions }: Ceilings) -> String {
    format!("{:.1} GB/s, {:.0} GMAC/s in {instructions}", bytes_per_second / 1e9, macs_per_second / 1e9)
}

pub struct Timer<'a> {
    pub(super) driver: Driver,
    synthetic: &'a Synthetic,
    format: KvFormat,
    ceilings: Ceilings,
}

impl<'a> Timer<'a> {
    pub fn new(
        model: Box<dyn Model>,
        synthetic: &'a Synthetic,
        format: KvFormat,
        ceilings: Ceilings,
    ) -> Result<Self> {
        let mut driver = Driver::new(model);
        driver.fill_context()?;
        let began = Instant::now();
        while began.elapsed() < WARM_UP {
            driver.time(Test::Rows(1).work(), 0)?;
        }
        Ok(Self { driver, synthetic, format, ceilings })
    }

    /// How long a test would take at a ceiling.
    pub fn least_time(&self, test: Test, depth: usize) -> Duration {
        let second = Line::new(test, depth, self.cost(test, depth), Duration::from_secs(1), self.ceilings);
        Duration::from_secs_f64(second.share)
    }

    /// The median of at least `rounds` runs, after one to warm up.
    pub fn time(&mut self, test: Test, depth: usize, rounds: usize) -> Result<Line> {
        let mut times = vec![self.run(test, depth)?];
        if times[0] < SLOW {
            times.clear();
            let began = Instant::now();
            while times.len() < rounds || began.elapsed() < LEAST_TIME {
                times.push(self.run(test, depth)?);
            }
        }
        Ok(Line::new(test, depth, self.cost(test, depth), median(times), self.ceilings))
    }

    pub(super) fn run(&mut self, test: Test, depth: usize) -> Result<Duration> {
        test.run(&mut self.driver, depth)
    }

    fn cost(&self, test: Test, depth: usize) -> Cost {
        let proposal = if matches!(test, Test::Round) {
            self.synthetic.proposal(depth, self.format)
        } else {
            Cost::default()
        };
        let steps = test.work().steps().into_iter().zip((depth..).step_by(STEP_ROWS));
        steps.fold(proposal, |cost, ((rows, outputs), past)| {
            cost + self.synthetic.step(rows, outputs, past, self.format)
        })
    }
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2
}

#[test]
fn a_share_is_of_the_nearer_ceiling() {
    let ceilings = Ceilings { bytes_per_second: 100e9, macs_per_second: 1000e9, instructions: "int8" };
    let line =
        |bytes, macs| Line::new(Test::Rows(8), 0, Cost { bytes, macs }, Duration::from_secs(2), ceilings);
    let (reading, multiplying) = (line(150e9, 500e9), line(20e9, 500e9));
    assert_eq!((reading.share, reading.bound, reading.gb_s, reading.tok_s), (0.75, "memory", 75.0, 4.0));
    assert_eq!((multiplying.share, multiplying.bound, multiplying.gmac_s), (0.25, "arithmetic", 250.0));
}
