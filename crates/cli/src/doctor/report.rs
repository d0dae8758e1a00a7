//! The doctor's findings, as JSON or as text. They are meant to be pasted in public, so nothing in them
//! comes from a path, a variable or a name of the user's.

use std::fmt;

use anyhow::Result;
use riffle::{ByteSize, machine};
use riffle_cpu::Cpu;
use riffle_doctor::{Outcome, Subject};
use riffle_ops::Backend;
use serde::Serialize;

use super::timings::Measurements;
use crate::gpu;

/// It displays as the heading alone, since each device is printed as soon as it has been checked.
#[derive(Serialize)]
pub struct Report {
    version: u32,
    riffle: &'static str,
    system: String,
    architecture: &'static str,
    ram_bytes: usize,
    /// Why a GPU is not among the devices.
    left_out: Vec<String>,
    pub devices: Vec<DeviceReport>,
}

/// It displays without the measurements, which are taken later.
#[derive(Serialize)]
pub struct DeviceReport {
    pub name: String,
    backend: &'static str,
    /// All else that decides which kernels run.
    details: String,
    pub checks: Checks,
    #[serde(flatten)]
    pub measurements: Measurements,
}

#[derive(Default, Serialize)]
pub struct Checks {
    passed: usize,
    failed: usize,
    failures: Vec<FailedCheck>,
}

#[derive(Serialize)]
struct FailedCheck {
    check: String,
    cause: String,
}

impl Report {
    pub fn new(left_out: Vec<String>) -> Self {
        Self {
            version: 1,
            riffle: env!("CARGO_PKG_VERSION"),
            system: machine::system(),
            architecture: std::env::consts::ARCH,
            ram_bytes: machine::ram(),
            left_out,
            devices: Vec::new(),
        }
    }
}

impl DeviceReport {
    pub fn new(subject: &Subject) -> Result<Self> {
        let (name, backend, details) = match subject {
            Subject::Cpu(settings) => {
                let details = format!("{}, threads {}", Cpu::new(*settings)?.describe(), settings.threads);
                (machine::cpu_name(), "cpu", details)
            }
            Subject::Gpu(adapter) => gpu::describe(adapter),
        };
        Ok(Self { name, backend, details, checks: Checks::default(), measurements: Measurements::default() })
    }

    /// What failed, in a few words.
    pub fn failed(&self) -> Option<String> {
        let names: Vec<_> = self.checks.failures.iter().map(|failure| &*failure.check).collect();
        (!names.is_empty())
            .then(|| format!("{} failed these checks on {}: {}", self.name, self.backend, names.join(", ")))
    }
}

impl Checks {
    pub fn add(&mut self, outcomes: Vec<Outcome>) {
        for Outcome { name, failure } in outcomes {
            *if failure.is_some() { &mut self.failed } else { &mut self.passed } += 1;
            self.failures.extend(failure.map(|cause| FailedCheck { check: name, cause }));
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { riffle, system, architecture, ram_bytes, left_out, .. } = self;
        writeln!(f, "riffle {riffle} on {system}, {architecture}, with {} of RAM", ByteSize(*ram_bytes))?;
        left_out.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

impl fmt::Display for DeviceReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, details, checks: Checks { passed, failed, failures }, .. } = self;
        writeln!(f, "\n{name}: {details}\nchecks: {passed} passed, {failed} failed")?;
        failures.iter().try_for_each(|FailedCheck { check, cause }| writeln!(f, "  FAILED {check}: {cause}"))
    }
}
