//! The threads that prepare requests. Each cost class has its own threads, so that a request waits only
//! behind others that are as costly.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use riffle_chat::{Cost, Permit};
use riffle_engine::Failure;
use tokio::sync::Semaphore;

use crate::error::{ApiError, Result};

/// Threads for each class. They are few, since the kernels need the cores. Files are decoded one at a time
/// anyway.
const THREADS: [(Cost, usize); 6] = [
    (Cost::ShortText, 2),
    (Cost::Text, 2),
    (Cost::SmallImage, 1),
    (Cost::LongText, 1),
    (Cost::Grammar, 2),
    (Cost::LargeFile, 1),
];

pub struct Workers(BTreeMap<Cost, Arc<Semaphore>>);

struct CancelOnDrop(Permit);

impl Default for Workers {
    fn default() -> Self {
        Self(THREADS.map(|(cost, threads)| (cost, Arc::new(Semaphore::new(threads)))).into())
    }
}

impl Workers {
    /// Runs `work` on a thread for `cost`. Work that turns out to be costlier restarts on a thread for
    /// that class, and holds no thread while it waits. Dropping the future cancels the work's permit.
    ///
    /// `expiry` ends all but the cheapest work, which is over too soon to be worth a second way to time out.
    pub async fn run<T: Send + 'static>(
        &self,
        mut cost: Cost,
        expiry: impl Future<Output = ()>,
        work: impl Fn(Permit) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let (work, mut expiry) = (Arc::new(work), pin!(expiry));
        loop {
            let (guard, work) = (CancelOnDrop(Permit::up_to(cost)), Arc::clone(&work));
            let permit = guard.0.clone();
            let outcome = tokio::select! {
                biased;
                outcome = self.on_thread(cost, move || work(permit)) => outcome,
                () = &mut expiry, if cost > Cost::ShortText => return Err(Failure::TimedOut.into()),
            };
            match guard.0.needed() {
                Some(needed) => cost = needed,
                None => return outcome,
            }
        }
    }

    /// The thread counts as taken until the work has ended, even if nobody waits for it.
    async fn on_thread<T: Send + 'static>(
        &self,
        cost: Cost,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let thread = Arc::clone(&self.0[&cost]).acquire_owned().await.map_err(ApiError::internal)?;
        let outcome = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            work()
        });
        outcome.await.map_err(ApiError::internal)?
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn endless_work_leaves_room_for_cheaper_work_and_ends_with_its_caller() {
        let (workers, (started, mut starts)) = (Arc::new(Workers::default()), mpsc::unbounded_channel());
        for (cost, threads) in THREADS.into_iter().skip(1) {
            let endless = |_| {
                let (workers, started) = (Arc::clone(&workers), started.clone());
                let work = move |permit: Permit| {
                    if permit.require(cost).is_ok() {
                        started.send(()).unwrap();
                    }
                    while permit.check().is_ok() {
                        std::thread::sleep(std::time::Duration::from_millis(1));
                    }
                    Ok(())
                };
                tokio::spawn(async move { workers.run(Cost::ShortText, pending(), work).await })
            };
            let callers: Vec<_> = (0..20).map(endless).collect();
            for _ in 0..threads {
                starts.recv().await;
            }
            assert_eq!(workers.run(Cost::ShortText, pending(), |_| Ok(7)).await.unwrap(), 7);
            assert!(starts.is_empty());

            callers.iter().for_each(tokio::task::JoinHandle::abort);
            drop(workers.0[&cost].acquire_many(threads as u32).await);
            while starts.try_recv().is_ok() {}
        }
    }
}
