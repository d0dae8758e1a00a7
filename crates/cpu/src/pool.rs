//! A persistent pool whose jobs start in well under a microsecond.
//!
//! Each thread begins with its own run of consecutive tasks, which keeps its memory stream unbroken, and
//! then helps with the others' runs. A job never waits for a thread that has not joined it, so a
//! thread that the system has put aside costs only its share of the speed.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use riffle_ops::{Error, Result};

use crate::memory::{Arena, Memory, Shared};
use crate::qos;

/// Longer than the pause between two steps, so that threads sleep only when the engine is idle.
const SPIN: Duration = Duration::from_millis(2);

/// The gate is one word: the job's number, this bit while it can be joined, and the threads inside.
const OPEN: u64 = 1 << 16;
const INSIDE: u64 = OPEN - 1;
const NEXT_JOB: u64 = OPEN << 1;

type Work<'a> = dyn Fn(usize, &mut [f32]) + Sync + 'a;

#[repr(align(128))]
struct Seat {
    next: AtomicUsize,
    end: AtomicUsize,
    scratch: Mutex<Memory<f32>>,
}

struct Hall {
    gate: AtomicU64,
    work: UnsafeCell<&'static Work<'static>>,
    seats: Vec<Seat>,
    panicked: AtomicBool,
    closing: AtomicBool,
}

// SAFETY: `work` is written only while the gate is shut with nobody inside, and read only from inside.
unsafe impl Sync for Hall {}

pub struct Pool {
    hall: Arc<Hall>,
    helpers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// The caller counts as one of the threads.
    pub fn new(threads: usize, arena: &mut Arena) -> Result<Self> {
        let seat = |_| Ok(Seat { next: 0.into(), end: 0.into(), scratch: Mutex::new(arena.allocate(0)?) });
        let hall = Hall {
            gate: 0.into(),
            work: UnsafeCell::new(&|_, _| {}),
            seats: (0..threads).map(seat).collect::<Result<_>>()?,
            panicked: false.into(),
            closing: false.into(),
        };
        let mut pool = Self { hall: Arc::new(hall), helpers: Vec::new() };
        let (started, starts) = mpsc::channel::<()>();
        for seat in 1..threads {
            let (hall, started) = (pool.hall.clone(), started.clone());
            let helper = thread::Builder::new().name(format!("riffle-cpu-{seat}")).spawn(move || {
                qos::raise();
                drop(started);
                hall.help(seat)
            });
            let refused = |cause| Error::Unavailable(format!("cannot start {threads} threads: {cause}"));
            pool.helpers.push(helper.map_err(refused)?);
        }
        // A thread allocates as it starts, which must not happen during a step.
        drop(started);
        let _ = starts.recv();
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.hall.seats.len()
    }

    /// Makes every thread's scratch memory at least this long.
    pub fn reserve(&mut self, floats: usize, arena: &mut Arena) -> Result<()> {
        let mut scratches = self.hall.seats.iter().map(|seat| &seat.scratch);
        scratches.try_for_each(|scratch| {
            arena.grow(&mut scratch.lock().unwrap_or_else(PoisonError::into_inner), floats)
        })
    }

    /// Calls `work(task, scratch)` once for each task, and returns when all are done.
    pub fn run(&mut self, tasks: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
        self.run_erased(tasks, &work);
    }

    /// Hands each task one item.
    pub fn each<T: Send>(&mut self, items: &mut [T], work: impl Fn(usize, &mut T) + Sync) {
        let (count, items) = (items.len(), Shared::new(items));
        // SAFETY: every task has its own index.
        self.run(count, |index, _| work(index, unsafe { &mut items.part(index, 1)[0] }));
    }

    fn run_erased(&mut self, tasks: usize, work: &Work) {
        // The caller works too, and need not be the thread that made the pool.
        qos::raise();
        let hall = &*self.hall;
        if tasks <= 1 || self.helpers.is_empty() {
            let mut scratch = hall.seats[0].scratch.lock().unwrap_or_else(PoisonError::into_inner);
            return (0..tasks).for_each(|task| work(task, &mut scratch));
        }
        for (index, seat) in hall.seats.iter().enumerate() {
            seat.next.store(tasks * index / hall.seats.len(), Relaxed);
            seat.end.store(tasks * (index + 1) / hall.seats.len(), Relaxed);
        }
        // SAFETY: the gate is shut and empty, and is so again before `work` goes out of scope.
        unsafe { *hall.work.get() = std::mem::transmute::<&Work, &'static Work<'static>>(work) };
        hall.gate.fetch_add(NEXT_JOB | OPEN, Release);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());

        let outcome = catch_unwind(AssertUnwindSafe(|| hall.take_tasks(0, work)));
        hall.gate.fetch_and(!OPEN, AcqRel);
        while !spin_until(|| hall.gate.load(Acquire) & INSIDE == 0) {
            thread::yield_now();
        }
        let helper_panicked = hall.panicked.swap(false, Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
        assert!(!helper_panicked, "a kernel panicked");
    }
}

impl Hall {
    fn take_tasks(&self, own: usize, work: &Work) {
        let mut scratch = self.seats[own].scratch.lock().unwrap_or_else(PoisonError::into_inner);
        for seat in self.seats[own..].iter().chain(&self.seats[..own]) {
            let end = seat.end.load(Relaxed);
            while seat.next.load(Relaxed) < end {
                let task = seat.next.fetch_add(1, Relaxed);
                if task < end {
                    work(task, &mut scratch);
                }
            }
        }
    }

    fn help(&self, seat: usize) {
        let (mut last_job, mut idle_since) = (0, None);
        while !self.closing.load(Acquire) {
            let is_new = |gate: u64| gate & OPEN != 0 && gate / NEXT_JOB != last_job;
            let join = || self.gate.fetch_update(Acquire, Relaxed, |gate| is_new(gate).then_some(gate + 1));
            if spin_until(|| is_new(self.gate.load(Relaxed)))
                && let Ok(gate) = join()
            {
                // SAFETY: this thread is inside the gate, so the job stays as it is.
                let work = unsafe { *self.work.get() };
                if catch_unwind(AssertUnwindSafe(|| self.take_tasks(seat, work))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                self.gate.fetch_sub(1, Release);
                (last_job, idle_since) = (gate / NEXT_JOB, None);
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < SPIN {
                thread::yield_now();
            } else {
                thread::park();
                idle_since = None;
            }
        }
    }
}

/// Gives up after some tens of microseconds, so that the caller can let other threads run.
fn spin_until(done: impl Fn() -> bool) -> bool {
    (0..1000).any(|_| {
        done() || {
            std::hint::spin_loop();
            false
        }
    })
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.hall.closing.store(true, Release);
        for helper in self.helpers.drain(..) {
            helper.thread().unpark();
            let _ = helper.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_even_after_a_panic() {
        let mut pool = Pool::new(5, &mut Arena::default()).unwrap();
        for tasks in (0..40).cycle().take(2000) {
            let mut runs = vec![0; tasks];
            pool.each(&mut runs, |_, count| *count += 1);
            assert_eq!(runs, vec![1; tasks]);
            if tasks == 39 {
                let failing = AssertUnwindSafe(|| pool.run(tasks, |task, _| assert_ne!(task, 30)));
                assert!(catch_unwind(failing).is_err());
            }
        }
    }
}
