//! Runs every check on a device, and keeps going after one fails.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use riffle_cpu::{Cpu, Settings};
use riffle_formats::DType;
use riffle_ops::Backend;
use riffle_ops::conformance::{self, MAX_ROWS};

use crate::conversation;
use crate::gpu::{self, Adapter};
use crate::synthetic::tiny;

/// It panics if it fails, as the conformance suite does.
pub type Run<D> = dyn Fn(&D) + Sync;
pub type Check<D> = (String, Box<Run<D>>);

pub enum Subject {
    Cpu(Settings),
    Gpu(Adapter),
}

pub struct Outcome {
    pub name: String,
    pub failure: Option<String>,
}

impl Subject {
    pub fn check_names(&self) -> Vec<String> {
        match self {
            Self::Cpu(_) => cpu_checks().into_iter().map(|(name, _)| name).collect(),
            Self::Gpu(adapter) => gpu::check_names(adapter),
        }
    }

    /// `progress` hears of each outcome as it comes. Meanwhile no panic in the process prints anything.
    pub fn check(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        progress: impl Fn(&Outcome) + Sync,
    ) -> Vec<Outcome> {
        let hook = panic::take_hook();
        panic::set_hook(Box::new(|_| {}));
        let outcomes = match self {
            Self::Cpu(settings) => {
                let attempt = |settings: &mut Settings, check: &Run<_>| caught(|| check(settings));
                run(cpu_checks(), is_wanted, &mut [*settings], progress, attempt)
            }
            Self::Gpu(adapter) => gpu::check(adapter, is_wanted, progress),
        };
        panic::set_hook(hook);
        outcomes
    }
}

/// `open` makes a back end on a device.
pub fn common_checks<D: 'static, B: Backend>(open: fn(&D) -> B, types: &[DType]) -> Vec<Check<D>> {
    let suite = conformance::suite(types)
        .into_iter()
        .map(|(name, check)| -> Check<D> { (name, Box::new(move |device| check(&mut open(device)))) });
    let models =
        [("tiny hybrid model", tiny::hybrid as fn() -> _), ("tiny sliding-window model", tiny::windowed)];
    let models = models.map(|(name, make)| -> Check<D> {
        (name.into(), Box::new(move |device| conversation::check(&make(), open(device))))
    });
    models.into_iter().chain(suite).collect()
}

fn cpu_checks() -> Vec<Check<Settings>> {
    common_checks(|&settings| Cpu::new(Settings { max_rows: MAX_ROWS, ..settings }).unwrap(), DType::ALL)
}

/// Gives a panic's message as one line of a length fit for a report.
pub fn caught(check: impl FnOnce()) -> Result<(), String> {
    panic::catch_unwind(AssertUnwindSafe(check)).map_err(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let words: Vec<_> = message.unwrap_or("it panicked").split_whitespace().take(80).collect();
        words.join(" ")
    })
}

/// Each of `devices` gets a thread, which takes the next check until there are none.
pub fn run<D: Send + 'static>(
    mut checks: Vec<Check<D>>,
    is_wanted: impl Fn(&str) -> bool,
    devices: &mut [D],
    progress: impl Fn(&Outcome) + Sync,
    attempt: impl Fn(&mut D, &Run<D>) -> Result<(), String> + Sync,
) -> Vec<Outcome> {
    checks.retain(|(name, _)| is_wanted(name));
    let next = AtomicUsize::new(0);
    let work = &|device: &mut D| {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(indices.map_while(|index| {
            let (name, check) = checks.get(index)?;
            let outcome = Outcome { name: name.clone(), failure: attempt(device, check).err() };
            progress(&outcome);
            Some((index, outcome))
        }))
    };
    let mut outcomes: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = devices.iter_mut().map(|device| scope.spawn(move || work(device))).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a check's panic is caught")).collect()
    });
    outcomes.sort_by_key(|&(index, _)| index);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}
