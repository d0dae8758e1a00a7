//! `riffle bench --simulate-threads`: how evenly a step would divide over many cores.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use riffle::KvFormat;
use riffle::hardware::{Balance, Hardware};
use riffle_model::{Capacity, ModelSpec};

use super::driver::Driver;
use super::lines::Test;

const HEADING: &str = "threads  test       depth  barriers    tasks  smallest, µs   mean, µs  efficiency";

pub struct Simulation<'a> {
    pub hardware: &'a Hardware,
    pub spec: &'a ModelSpec,
    pub capacity: Capacity,
    pub format: KvFormat,
    /// Each test, with its depth.
    pub table: &'a [(Test, usize)],
    pub rounds: usize,
}

impl Simulation<'_> {
    pub fn report(&self, thread_counts: &[usize]) -> Result<()> {
        writeln!(io::stdout(), "{HEADING}")?;
        thread_counts.iter().try_for_each(|&threads| self.report_on(threads))
    }

    fn report_on(&self, threads: usize) -> Result<()> {
        let (model, log) = self.hardware.load_simulated(threads, self.spec, self.capacity, self.format)?;
        let mut driver = Driver::new(model);
        driver.fill_context()?;
        for &(test, depth) in self.table {
            // The best round, since one task that the system interrupts holds up all the simulated threads.
            let mut best = (0.0, log.take());
            for _ in 0..self.rounds {
                let (time, balance) = (test.run(&mut driver, depth)?, log.take());
                let efficiency = efficiency(time, balance, threads);
                if efficiency > best.0 {
                    best = (efficiency, balance);
                }
            }
            let (percent, Balance { barriers, tasks, smallest_task, work, .. }) = (100.0 * best.0, best.1);
            let [smallest, mean] = [smallest_task.unwrap_or_default(), work / tasks.max(1) as u32]
                .map(|time| time.as_secs_f64() * 1e6);
            let test = test.to_string();
            writeln!(
                io::stdout(),
                "{threads:>7}  {test:<9}{depth:>7}{barriers:>10}{tasks:>9}{smallest:>14.1}{mean:>11.1}{percent:>11.1}%"
            )?;
        }
        Ok(())
    }
}

/// The speed-up over one thread, as a share of the thread count. What runs between jobs stays on one thread.
fn efficiency(time: Duration, balance: Balance, threads: usize) -> f64 {
    time.div_duration_f64(time.saturating_sub(balance.work) + balance.simulated) / threads as f64
}

#[test]
fn work_outside_jobs_is_not_shared() {
    let seconds = Duration::from_secs;
    let balance = Balance { work: seconds(8), simulated: seconds(3), ..Balance::default() };
    assert_eq!(efficiency(seconds(10), balance, 4), 0.5);
}
