//! The checks of a GPU. A build without the `gpu` feature has `no_gpu.rs` in its place.

use std::thread;

use riffle_cpu::{Cpu, Settings};
use riffle_formats::DType;
pub use riffle_gpu::Adapter;
use riffle_gpu::{Device, Gpu, NATIVE_TYPES, trial};
use riffle_ops::KvFormat;
use riffle_ops::conformance::MAX_ROWS;

use crate::checks::{Check, Run, caught, common_checks, run};
use crate::{Geometry, Outcome, Synthetic, conversation};

/// Most of a GPU's checks are spent compiling kernels, which this many threads share.
const MOST_GPU_WORKERS: usize = 8;

pub fn check_names(adapter: &Adapter) -> Vec<String> {
    gpu_checks(adapter).into_iter().map(|(name, _)| name).collect()
}

pub fn check(
    adapter: &Adapter,
    is_wanted: impl Fn(&str) -> bool,
    progress: impl Fn(&Outcome) + Sync,
) -> Vec<Outcome> {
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
