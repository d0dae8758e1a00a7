//! Which GPU to use, if any.

use anyhow::{Context, Result, ensure};
use riffle_cpu::Cpu;
use riffle_engine::DeviceBudget;
use riffle_gpu::trial::{self, Speed};
use riffle_gpu::{Adapter, AdapterKind, Device, Gpu};

use crate::{DeviceChoice, GpuKernels, HardwareOptions, machine};

/// Where the GPU shares the host's RAM, this much is left for the process.
const HOST_BYTES: usize = 1 << 30;
/// Metal's recommended working set has left the system its share already. This is for command buffers.
const APPLE_MARGIN: usize = 128 << 20;

/// The facts about an adapter that the choice depends on.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    name: &'a str,
    kind: AdapterKind,
    lack: Option<&'a str>,
}

/// The adapters of the chosen GPU, in the order in which to try them. There is at least one.
pub fn adapters(options: &HardwareOptions) -> Result<Vec<Adapter>> {
    ensure!(options.n_gpu_layers != Some(0) || options.device == DeviceChoice::Gpu, "--n-gpu-layers is 0");
    let adapters = Adapter::all();
    let candidates: Vec<_> = (adapters.iter())
        .map(|adapter| Candidate { name: adapter.name(), kind: adapter.kind(), lack: adapter.lack() })
        .collect();
    let best = &adapters[pick(&candidates, options.gpu, options.device)?];
    let mut usable =
        Vec::from_iter(best.with_fallbacks().filter(|adapter| options.gpu_kernels.allow(adapter)));
    // Within one graphics API, each kernel falls back by itself.
    usable.dedup_by_key(|adapter| adapter.backend());
    let wanted = if options.gpu_kernels == GpuKernels::Native {
        "riffle has no native kernels for"
    } else {
        "Vulkan does not offer"
    };
    ensure!(!usable.is_empty(), "--gpu-kernels: {wanted} {}", best.name());
    Ok(usable)
}

fn pick(candidates: &[Candidate], wanted: Option<usize>, choice: DeviceChoice) -> Result<usize> {
    let judge = |index: usize| {
        let Candidate { name, kind, lack } = candidates[index];
        ensure!(
            kind != AdapterKind::Software || choice == DeviceChoice::Gpu,
            "{name} is a GPU only in software"
        );
        ensure!(lack.is_none(), "{name} lacks {}", lack.unwrap_or_default());
        Ok(index)
    };
    ensure!(!candidates.is_empty(), "no GPU was found");
    match wanted {
        Some(index) if index < candidates.len() => judge(index),
        Some(index) => anyhow::bail!("there is no GPU {index}; `riffle devices` lists them"),
        None => {
            let usable = (0..candidates.len()).filter_map(|index| judge(index).ok());
            usable.min_by_key(|&index| candidates[index].kind).map_or_else(|| judge(0), Ok)
        }
    }
}

/// Only an integrated GPU that was chosen automatically is timed. A discrete card or Apple silicon is faster than
/// its CPU, even if a timing says otherwise because its clocks are still rising or another program is using it.
fn needs_timing(kind: AdapterKind, is_apple_silicon: bool, choice: DeviceChoice) -> bool {
    choice == DeviceChoice::Auto && kind != AdapterKind::Discrete && !is_apple_silicon
}

pub fn ensure_faster(device: &Device, choice: DeviceChoice, cpu: riffle_cpu::Settings) -> Result<()> {
    let (adapter, cpu) = (device.adapter(), riffle_cpu::Settings { max_rows: trial::ROWS, ..cpu });
    if needs_timing(adapter.kind(), adapter.is_apple_silicon(), choice) {
        let speed = Speed::of(&mut Gpu::new(device, trial::ROWS)?, Speed::SIDE)?;
        let (name, ratio) = (adapter.name(), speed.over(Speed::of(&mut Cpu::new(cpu)?, Speed::SIDE)?));
        ensure!(ratio > 1.0, "{name} has {ratio:.2} times the CPU's speed; --device gpu uses it anyway");
    }
    Ok(())
}

pub fn budget(adapter: &Adapter, options: &HardwareOptions) -> Result<DeviceBudget> {
    let dedicated = adapter.dedicated_memory(machine::ram());
    let limit = match options.gpu_memory {
        Some(limit) => limit,
        None => {
            let free = adapter.memory().context("its memory is unknown; give it with --gpu-memory")?;
            automatic_limit(free, dedicated, machine::memory().bytes, adapter.is_apple_silicon())
        }
    };
    Ok(DeviceBudget { limit, dedicated })
}

/// `host` is what the machine can spare of its RAM.
fn automatic_limit(free: usize, dedicated: usize, host: usize, is_apple_silicon: bool) -> usize {
    // For the driver and the desktop.
    let margin = if is_apple_silicon { APPLE_MARGIN } else { (free / 16).clamp(256 << 20, 1 << 30) };
    free.saturating_sub(margin).min(dedicated.saturating_add(host.saturating_sub(HOST_BYTES)))
}

#[test]
fn cards_and_apple_silicon_are_taken_untimed() {
    assert!(
        !needs_timing(AdapterKind::Discrete, false, DeviceChoice::Auto)
            && !needs_timing(AdapterKind::Integrated, true, DeviceChoice::Auto)
    );
    assert!(
        needs_timing(AdapterKind::Integrated, false, DeviceChoice::Auto)
            && needs_timing(AdapterKind::Other, false, DeviceChoice::Auto)
    );
    assert!(!needs_timing(AdapterKind::Integrated, false, DeviceChoice::Gpu));
}

#[test]
fn the_automatic_limit_counts_a_carve_out_and_nearly_all_of_a_macs_working_set() {
    const GIB: usize = 1 << 30;
    for (machine, [free, dedicated, host], is_apple_silicon, limit) in [
        ("a card beside little RAM", [24 * GIB, usize::MAX, 7 * GIB], false, 23 * GIB),
        ("an APU with 96 of 128 GiB carved out", [112 * GIB, 96 * GIB, 28 * GIB], false, 111 * GIB),
        ("one that may map more than it has", [200 * GIB, 96 * GIB, 28 * GIB], false, 123 * GIB),
        ("one with none carved out", [108 * GIB, 0, 28 * GIB], false, 27 * GIB),
        ("a Mac with 24 GiB", [16 * GIB, 0, 21 * GIB], true, 16 * GIB - (128 << 20)),
    ] {
        assert_eq!(automatic_limit(free, dedicated, host, is_apple_silicon), limit, "{machine}");
    }
}

#[test]
fn software_is_taken_only_on_demand_and_a_refusal_names_its_cause() {
    let card = Candidate { name: "card", kind: AdapterKind::Discrete, lack: None };
    let old = Candidate { name: "old", lack: Some("push constants"), ..card };
    let soft = Candidate { name: "soft", kind: AdapterKind::Software, lack: None };
    for (candidates, wanted, choice, expected) in [
        (&[card, soft][..], None, DeviceChoice::Auto, Ok(0)),
        (&[old, card], None, DeviceChoice::Auto, Ok(1)),
        (&[old, soft], None, DeviceChoice::Gpu, Ok(1)),
        (&[soft, card], None, DeviceChoice::Gpu, Ok(1)),
        (&[card, soft], Some(1), DeviceChoice::Gpu, Ok(1)),
        (&[old, soft], None, DeviceChoice::Auto, Err("old lacks push constants")),
        (&[soft], None, DeviceChoice::Auto, Err("soft is a GPU only in software")),
        (&[card, soft], Some(1), DeviceChoice::Auto, Err("soft is a GPU only in software")),
        (&[card], Some(1), DeviceChoice::Gpu, Err("there is no GPU 1; `riffle devices` lists them")),
        (&[], None, DeviceChoice::Gpu, Err("no GPU was found")),
    ] {
        assert_eq!(
            pick(candidates, wanted, choice).map_err(|error| error.to_string()),
            expected.map_err(String::from)
        );
    }
}
