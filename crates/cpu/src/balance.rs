//! Simulates how work would divide over more threads than the machine has.
//!
//! One real thread runs and times every task, in the order in which the simulated threads would take them. Memory
//! bandwidth and shared caches are not simulated, so the result is an upper bound.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// What opening and closing a job is taken to cost: a few trips of a cache line between distant cores.
const BARRIER: Duration = Duration::from_micros(2);

/// Totals over some jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Balance {
    /// Jobs of more than one task. Each ends with all threads waiting for the last.
    pub barriers: usize,
    /// The tasks of those jobs.
    pub tasks: usize,
    pub smallest_task: Option<Duration>,
    /// The time that the jobs took on the one real thread, and would take on the simulated ones.
    pub work: Duration,
    pub simulated: Duration,
}

/// A handle on the totals of a [simulated](crate::Cpu::simulated) back end.
#[derive(Clone, Default)]
pub struct BalanceLog(Arc<Mutex<Balance>>);

impl BalanceLog {
    /// The totals since the last call.
    pub fn take(&self) -> Balance {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Runs a job from each thread's queue. `run` does one task and says how long it took.
    pub(crate) fn simulate(&self, mut queues: Vec<Range<usize>>, mut run: impl FnMut(usize) -> Duration) {
        let mut totals = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (threads, mut clocks) = (queues.len(), vec![Duration::ZERO; queues.len()]);
        loop {
            let idle = (0..threads).min_by_key(|&thread| clocks[thread]).expect("a pool has a thread");
            let Some(task) = (idle..threads).chain(0..idle).find_map(|queue| queues[queue].next()) else {
                break;
            };
            let time = run(task);
            clocks[idle] += time;
            totals.tasks += 1;
            totals.smallest_task = Some(totals.smallest_task.map_or(time, |smallest| smallest.min(time)));
        }
        totals.barriers += 1;
        totals.work += clocks.iter().sum::<Duration>();
        totals.simulated += BARRIER + clocks.into_iter().max().unwrap_or_default();
    }
}

#[test]
fn idle_threads_steal_and_a_job_ends_with_its_last_task() {
    let (log, millis) = (BalanceLog::default(), Duration::from_millis);
    // The second thread runs tasks 2 and 3, and has stolen task 1 before the first has finished task 0.
    log.simulate(vec![0..2, 2..4], |task| millis([10, 7, 2, 3][task]));
    let (work, simulated) = (millis(22), millis(12) + BARRIER);
    assert_eq!(
        log.take(),
        Balance { barriers: 1, tasks: 4, smallest_task: Some(millis(2)), work, simulated }
    );
    assert_eq!(log.take(), Balance::default());
}
