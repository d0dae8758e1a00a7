//! A persistent thread pool with work stealing, whose jobs start in well under a microsecond.
//!
//! Each thread begins with its own queue of consecutive tasks, which keeps its memory stream unbroken, and
//! then steals from the other queues. A job never waits for a thread that has not joined it, so a thread that
//! the system has descheduled costs only its share of the speed.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use riffle_ops::{Error, Result};

use crate::balance::BalanceLog;
use crate::memory::{Arena, Memory, SharedSlice};
use crate::qos;

/// Longer than the pause between two steps, so that threads sleep only when the engine is idle.
const SPIN: Duration = Duration::from_millis(2);

/// `Shared::state` is one word: the job's number, this bit while threads may join the job, and how many have
/// joined.
const OPEN: u64 = 1 << 16;
const ACTIVE_THREADS: u64 = OPEN - 1;
const NEXT_JOB: u64 = OPEN << 1;

type Work<'a> = dyn Fn(usize, &mut [f32]) + Sync + 'a;

/// One thread's range of tasks, and its scratch memory.
#[repr(align(128))]
struct WorkerQueue {
    next: AtomicUsize,
    end: AtomicUsize,
    scratch: Mutex<Memory<f32>>,
}

struct Shared {
    state: AtomicU64,
    work: UnsafeCell<&'static Work<'static>>,
    queues: Vec<WorkerQueue>,
    panicked: AtomicBool,
    closing: AtomicBool,
}

// SAFETY: `work` is written only while the job is closed and has no active thread, and is read only by active
// threads.
unsafe impl Sync for Shared {}

pub struct ThreadPool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// If the threads are only simulated.
    log: Option<BalanceLog>,
}

impl ThreadPool {
    /// The caller counts as one of the threads.
    pub fn new(threads: usize, log: Option<BalanceLog>, arena: &mut Arena) -> Result<Self> {
        let queue =
            |_| Ok(WorkerQueue { next: 0.into(), end: 0.into(), scratch: Mutex::new(arena.allocate(0)?) });
        let shared = Shared {
            state: 0.into(),
            work: UnsafeCell::new(&|_, _| {}),
            queues: (0..threads).map(queue).collect::<Result<_>>()?,
            panicked: false.into(),
            closing: false.into(),
        };
        let mut pool = Self { shared: Arc::new(shared), workers: Vec::new(), log };
        let (started, starts) = mpsc::channel::<()>();
        for index in 1..if pool.log.is_some() { 1 } else { threads } {
            let (shared, started) = (pool.shared.clone(), started.clone());
            let worker = thread::Builder::new().name(format!("riffle-cpu-{index}")).spawn(move || {
                qos::raise();
                drop(started);
                shared.run_worker(index)
            });
            let refused = |cause| Error::Unavailable(format!("cannot start {threads} threads: {cause}"));
            pool.workers.push(worker.map_err(refused)?);
        }
        // A thread allocates as it starts, which must not happen during a step.
        drop(started);
        let _ = starts.recv();
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.queues.len()
    }

    /// Makes every thread's scratch memory at least this long.
    pub fn reserve(&mut self, floats: usize, arena: &mut Arena) -> Result<()> {
        let mut scratches = self.shared.queues.iter().map(|queue| &queue.scratch);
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
        let (count, items) = (items.len(), SharedSlice::new(items));
        // SAFETY: every task has its own index.
        self.run(count, |index, _| work(index, unsafe { &mut items.part(index, 1)[0] }));
    }

    fn run_erased(&mut self, tasks: usize, work: &Work) {
        // The caller works too, and need not be the thread that made the pool.
        qos::raise();
        let shared = &*self.shared;
        let threads = shared.queues.len();
        let shares = (0..threads).map(|index| tasks * index / threads..tasks * (index + 1) / threads);
        if tasks <= 1 || self.workers.is_empty() {
            let mut scratch = shared.queues[0].scratch.lock().unwrap_or_else(PoisonError::into_inner);
            return match &self.log {
                Some(log) if tasks > 1 => log.simulate(shares.collect(), |task| {
                    let began = Instant::now();
                    work(task, &mut scratch);
                    began.elapsed()
                }),
                _ => (0..tasks).for_each(|task| work(task, &mut scratch)),
            };
        }
        for (queue, share) in shared.queues.iter().zip(shares) {
            queue.next.store(share.start, Relaxed);
            queue.end.store(share.end, Relaxed);
        }
        // SAFETY: the job is closed and has no active thread, and is so again before `work` goes out of
        // scope.
        unsafe { *shared.work.get() = std::mem::transmute::<&Work, &'static Work<'static>>(work) };
        shared.state.fetch_add(NEXT_JOB | OPEN, Release);
        self.workers.iter().for_each(|worker| worker.thread().unpark());

        let outcome = catch_unwind(AssertUnwindSafe(|| shared.take_tasks(0, work)));
        shared.state.fetch_and(!OPEN, AcqRel);
        while !spin_until(|| shared.state.load(Acquire) & ACTIVE_THREADS == 0) {
            thread::yield_now();
        }
        let worker_panicked = shared.panicked.swap(false, Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
        assert!(!worker_panicked, "a kernel panicked");
    }
}

impl Shared {
    fn take_tasks(&self, own: usize, work: &Work) {
        let mut scratch = self.queues[own].scratch.lock().unwrap_or_else(PoisonError::into_inner);
        for queue in self.queues[own..].iter().chain(&self.queues[..own]) {
            let end = queue.end.load(Relaxed);
            while queue.next.load(Relaxed) < end {
                let task = queue.next.fetch_add(1, Relaxed);
                if task < end {
                    work(task, &mut scratch);
                }
            }
        }
    }

    fn run_worker(&self, own: usize) {
        let (mut last_job, mut idle_since) = (0, None);
        while !self.closing.load(Acquire) {
            let is_new = |state: u64| state & OPEN != 0 && state / NEXT_JOB != last_job;
            let join =
                || self.state.fetch_update(Acquire, Relaxed, |state| is_new(state).then_some(state + 1));
            if spin_until(|| is_new(self.state.load(Relaxed)))
                && let Ok(state) = join()
            {
                // SAFETY: this thread is counted as active, so `work` stays as it is.
                let work = unsafe { *self.work.get() };
                if catch_unwind(AssertUnwindSafe(|| self.take_tasks(own, work))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                self.state.fetch_sub(1, Release);
                (last_job, idle_since) = (state / NEXT_JOB, None);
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

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.shared.closing.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_even_after_a_panic() {
        let mut pool = ThreadPool::new(5, None, &mut Arena::default()).unwrap();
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

    #[cfg(target_os = "macos")]
    #[test]
    fn every_thread_that_takes_a_task_has_the_qos_class() {
        let mut pool = ThreadPool::new(3, None, &mut Arena::default()).unwrap();
        pool.run(300, |_, _| {
            let (mut class, mut priority) = (libc::qos_class_t::QOS_CLASS_UNSPECIFIED, 0);
            // SAFETY: both pointers are to live values of the types that it writes.
            unsafe {
                libc::pthread_get_qos_class_np(libc::pthread_self(), &raw mut class, &raw mut priority)
            };
            assert!(matches!(class, libc::qos_class_t::QOS_CLASS_USER_INITIATED));
        });
    }
}
