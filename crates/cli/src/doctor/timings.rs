//! A device's ceilings, and a few layers of the two models that matter most.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use riffle::hardware::STEP_ROWS;
use riffle::{ByteSize, machine};
use riffle_cpu::Cpu;
use riffle_doctor::{Geometry, Subject, Synthetic};
use riffle_ops::{Ceilings, KvFormat};
use serde::Serialize;

use crate::bench::lines::{self, DEPTHS, Line, Test, Timer};
use crate::gpu;

/// Every row has logits, so that the last layer skips none of them.
const TESTS: [Test; 3] = [Test::Rows(1), Test::Rows(Synthetic::BLOCK), Test::Rows(STEP_ROWS)];
const FORMAT: KvFormat = KvFormat::Int8;
const ROUNDS: usize = 3;
/// A test is left out if the one before it suggests that it would take longer.
const PATIENCE: Duration = Duration::from_secs(15);
/// The host memory that the larger of the two models takes.
const MODEL_BYTES: usize = 3 << 30;

#[derive(Default, Serialize)]
pub struct Measurements {
    #[serde(skip)]
    ceilings: Option<Ceilings>,
    bandwidth_gb_s: Option<f64>,
    gmac_s: Option<f64>,
    instructions: Option<&'static str>,
    timings: Vec<Timing>,
    /// What could not be measured, and why.
    not_timed: Vec<String>,
}

#[derive(Serialize)]
struct Timing {
    model: &'static str,
    layers: usize,
    #[serde(flatten)]
    line: Line,
}

/// What goes wrong here is reported, but is no failed check.
pub fn measure(subject: &Subject, times_layers: bool) -> Measurements {
    let mut found = Measurements::default();
    let ceilings = match ceilings(subject) {
        Ok(ceilings) => ceilings,
        Err(error) => return Measurements { not_timed: vec![format!("the ceilings: {error:#}")], ..found },
    };
    for geometry in Geometry::SAMPLES.into_iter().filter(|_| times_layers) {
        if let Err(error) = found.time(subject, geometry, ceilings) {
            found.not_timed.push(format!("{}: {error:#}", geometry.name));
        }
    }
    Measurements {
        ceilings: Some(ceilings),
        bandwidth_gb_s: Some(ceilings.bytes_per_second / 1e9),
        gmac_s: Some(ceilings.macs_per_second / 1e9),
        instructions: Some(ceilings.instructions),
        ..found
    }
}

fn ceilings(subject: &Subject) -> Result<Ceilings> {
    Ok(match subject {
        Subject::Cpu(settings) => Cpu::new(*settings)?.ceilings(machine::memory().bytes / 2)?,
        Subject::Gpu(adapter) => gpu::ceilings(adapter)?,
    })
}

impl Measurements {
    fn time(&mut self, subject: &Subject, geometry: Geometry, ceilings: Ceilings) -> Result<()> {
        let limit = machine::memory();
        ensure!(limit.bytes >= MODEL_BYTES, "it takes {}, more than {limit}", ByteSize(MODEL_BYTES));
        let synthetic = Synthetic::new(geometry);
        let (spec, capacity) = (synthetic.spec(), lines::capacity(&synthetic, &TESTS, DEPTHS[1]));
        let model = match subject {
            Subject::Cpu(settings) => spec.load(Cpu::new(*settings)?, capacity, FORMAT)?,
            Subject::Gpu(adapter) => gpu::load(adapter, &spec, capacity, FORMAT)?,
        };
        let (mut timer, Geometry { name: model, layers, .. }) =
            (Timer::new(model, &synthetic, FORMAT, ceilings)?, geometry);
        for depth in DEPTHS {
            let mut share = 1.0;
            for test in TESTS {
                let expected = timer.least_time(test, depth).div_f64(share);
                if expected > PATIENCE {
                    self.not_timed.push(format!(
                        "{model}, {test} at depth {depth}: it would take about {expected:.0?}"
                    ));
                    continue;
                }
                let line = timer.time(test, depth, ROUNDS)?;
                share = line.share;
                self.timings.push(Timing { model, layers, line });
            }
        }
        Ok(())
    }
}

impl fmt::Display for Measurements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ceilings
            .into_iter()
            .try_for_each(|ceilings| writeln!(f, "ceilings: {}", lines::describe(ceilings)))?;
        if !self.timings.is_empty() {
            writeln!(f, "model   layers  {}", Line::HEADING)?;
        }
        for Timing { model, layers, line } in &self.timings {
            writeln!(f, "{model:<8}{layers:>6}  {line}")?;
        }
        self.not_timed.iter().try_for_each(|line| writeln!(f, "not timed: {line}"))
    }
}
