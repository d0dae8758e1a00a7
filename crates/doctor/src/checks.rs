//! Runs every check on a device, and keeps going after one fails.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use riffle_cpu::{Cpu, Settings};
use riffle_formats::DType;
use riffle_gpu::{Adapter, Device, Gpu, NATIVE_TYPES, trial};
use riffle_ops::conformance::{self, MAX_ROWS};
use riffle_ops::{Backend, KvFormat};

use crate::synthetic::tiny;
use crate::{Geometry, Synthetic, conversation};

/// Most of a GPU's checks are spent compiling kernels, which this many threads share.
const MOST_GPU_WORKERS: usize = 8;

/// It panics if it fails, as the conformance suite does.
type Run<D> = dyn Fn(&D) + Sync;
type Check<D> = (String, Box<Run<D>>);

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
            Self::Gpu(adapter) => gpu_checks(adapter).into_iter().map(|(name, _)| name).collect(),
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
            Self::Gpu(adapter) => {
                // They are opened and closed by one thread, since some drivers crash otherwise.
                let workers = thread::available_parallelism().map_or(1, usize::from).min(MOST_GPU_WORKERS);
                match (0..workers)
                    .map(|_| Device::open(adapter, adapter.extras()).map(Device::with_only_native_types))
                    .collect::<Result<Vec<_>, _>>()
                {
                    Ok(mut devices) => run(gpu_checks(adapter), is_wanted, &mut devices, progress, on_gpu),
                    Err(error) => {
                        vec![Outcome { name: "opening the GPU".into(), failure: Some(error.to_string()) }]
                    }
                }
            }
        };
        panic::set_hook(hook);
        outcomes
    }
}

/// `open` makes a back end on a device.
fn common_checks<D: 'static, B: Backend>(open: fn(&D) -> B, types: &[DType]) -> Vec<Check<D>> {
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

/// The start-up checks are the ones that have the published models' own shapes. The types that have no native
/// kernel are left to the adapter's fallback.
fn gpu_checks(adapter: &Adapter) -> Vec<Check<Device>> {
    let start_up = |geometry: Geometry| -> Check<Device> {
        let check = move |device: &Device| {
            let dry_run = Gpu::empty(device, trial::ROWS).unwrap();
            Synthetic::new(geometry)
                .spec()
                .estimate(&dry_run, conversation::CAPACITY, KvFormat::Int8)
                .unwrap();
            let mut cpu = Cpu::new(Settings { threads: 1, max_rows: trial::ROWS, isa: None }).unwrap();
            trial::check(&mut device.clone(), &mut cpu, dry_run.workload())
                .unwrap_or_else(|error| panic!("{error}"));
        };
        (format!("start-up of {}", geometry.name), Box::new(check))
    };
    let types = if adapter.extras().native.is_some() { &NATIVE_TYPES } else { DType::ALL };
    let common = common_checks(|device| Gpu::new(device, MAX_ROWS).unwrap(), types);
    Geometry::SAMPLES.map(start_up).into_iter().chain(common).collect()
}

/// A check does not inherit an earlier one's loss of the device, or its verdicts.
fn on_gpu(device: &mut Device, check: &Run<Device>) -> Result<(), String> {
    *device = device.recovered().map_err(|error| error.to_string())?;
    *device.verdicts() = trial::Verdicts::default();
    caught(|| check(device)).map_err(|cause| match &device.last_kernels()[..] {
        [] => cause,
        kernels => format!("{cause} (last ran: {})", kernels.join(", ")),
    })?;
    // A server would work round these, but they are still faults.
    let refusals = device.verdicts().warnings();
    if refusals.is_empty() { Ok(()) } else { Err(refusals.join("; ")) }
}

/// Gives a panic's message as one line of a length fit for a report.
fn caught(check: impl FnOnce()) -> Result<(), String> {
    panic::catch_unwind(AssertUnwindSafe(check)).map_err(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let words: Vec<_> = message.unwrap_or("it panicked").split_whitespace().take(80).collect();
        words.join(" ")
    })
}

/// Each of `devices` gets a thread, which takes the next check until there are none.
fn run<D: Send + 'static>(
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
