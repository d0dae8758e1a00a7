//! Which GPU to use, if any.

use anyhow::{Context, Result, ensure};
use riffle_cpu::Cpu;
use riffle_engine::DeviceRoom;
use riffle_gpu::trial::{self, Speed};
use riffle_gpu::{Adapter, Device, Gpu, Kind};

use super::args::{Choice, HardwareArgs, Kernels};
use crate::machine;

/// In shared memory, what the process is left beside the GPU's part.
const HOST_BYTES: usize = 1 << 30;
/// Metal's recommended working set has left the system its share already. This is for command buffers.
const APPLE_MARGIN: usize = 128 << 20;

/// What a choice depends on, of an adapter.
#[derive(Clone, Copy)]
struct Offer<'a> {
    name: &'a str,
    kind: Kind,
    lack: Option<&'a str>,
}

/// The ways to use one GPU, in the order in which to try them. There is at least one.
pub fn adapters(args: &HardwareArgs) -> Result<Vec<Adapter>> {
    ensure!(args.n_gpu_layers.0 != Some(0) || args.device == Choice::Gpu, "--n-gpu-layers is 0");
    let adapters = Adapter::all();
    let offers: Vec<_> = (adapters.iter())
        .map(|adapter| Offer { name: adapter.name(), kind: adapter.kind(), lack: adapter.lack() })
        .collect();
    let best = &adapters[pick(&offers, args.gpu.0, args.device)?];
    let mut ways = Vec::from_iter(best.with_fallbacks().filter(|way| args.gpu_kernels.allow(way)));
    // Within one interface, each kernel falls back by itself.
    ways.dedup_by_key(|way| way.backend());
    let wanted = if args.gpu_kernels == Kernels::Native {
        "riffle has no native kernels for"
    } else {
        "Vulkan does not offer"
    };
    ensure!(!ways.is_empty(), "--gpu-kernels: {wanted} {}", best.name());
    Ok(ways)
}

fn pick(offers: &[Offer], wanted: Option<usize>, choice: Choice) -> Result<usize> {
    let judge = |index: usize| {
        let Offer { name, kind, lack } = offers[index];
        ensure!(kind != Kind::Software || choice == Choice::Gpu, "{name} is a GPU only in software");
        ensure!(lack.is_none(), "{name} lacks {}", lack.unwrap_or_default());
        Ok(index)
    };
    ensure!(!offers.is_empty(), "no GPU was found");
    match wanted {
        Some(index) if index < offers.len() => judge(index),
        Some(index) => anyhow::bail!("there is no GPU {index}; `riffle devices` lists them"),
        None => {
            let usable = (0..offers.len()).filter_map(|index| judge(index).ok());
            usable.min_by_key(|&index| offers[index].kind).map_or_else(|| judge(0), Ok)
        }
    }
}

/// Only a small GPU that was not demanded is timed. A card or Apple's own is faster than the CPU beside it
/// even when a timing, taken as its clocks rise or while others use it, says not.
fn needs_timing(kind: Kind, is_apple_silicon: bool, choice: Choice) -> bool {
    choice == Choice::Auto && kind != Kind::Discrete && !is_apple_silicon
}

pub fn ensure_faster(device: &Device, args: &HardwareArgs, cpu: riffle_cpu::Settings) -> Result<()> {
    let (adapter, cpu) = (device.adapter(), riffle_cpu::Settings { max_rows: trial::ROWS, ..cpu });
    if needs_timing(adapter.kind(), adapter.is_apple_silicon(), args.device) {
        let speed = Speed::of(&mut Gpu::new(device, trial::ROWS)?, Speed::SIDE)?;
        let (name, ratio) = (adapter.name(), speed.over(Speed::of(&mut Cpu::new(cpu)?, Speed::SIDE)?));
        ensure!(ratio > 1.0, "{name} has {ratio:.2} times the CPU's speed; --device gpu uses it anyway");
    }
    Ok(())
}

pub fn room(adapter: &Adapter, args: &HardwareArgs) -> Result<DeviceRoom> {
    let dedicated = adapter.dedicated_memory(machine::ram());
    let limit = match args.gpu_memory.0 {
        Some(limit) => limit,
        None => {
            let free = adapter.memory().context("its memory is unknown; give it with --gpu-memory")?;
            automatic_limit(free, dedicated, machine::memory().bytes, adapter.is_apple_silicon())
        }
    };
    Ok(DeviceRoom { limit, dedicated })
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
        !needs_timing(Kind::Discrete, false, Choice::Auto)
            && !needs_timing(Kind::Integrated, true, Choice::Auto)
    );
    assert!(
        needs_timing(Kind::Integrated, false, Choice::Auto) && needs_timing(Kind::Other, false, Choice::Auto)
    );
    assert!(!needs_timing(Kind::Integrated, false, Choice::Gpu));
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
    let card = Offer { name: "card", kind: Kind::Discrete, lack: None };
    let old = Offer { name: "old", lack: Some("push constants"), ..card };
    let soft = Offer { name: "soft", kind: Kind::Software, lack: None };
    for (offers, wanted, choice, expected) in [
        (&[card, soft][..], None, Choice::Auto, Ok(0)),
        (&[old, card], None, Choice::Auto, Ok(1)),
        (&[old, soft], None, Choice::Gpu, Ok(1)),
        (&[soft, card], None, Choice::Gpu, Ok(1)),
        (&[card, soft], Some(1), Choice::Gpu, Ok(1)),
        (&[old, soft], None, Choice::Auto, Err("old lacks push constants")),
        (&[soft], None, Choice::Auto, Err("soft is a GPU only in software")),
        (&[card, soft], Some(1), Choice::Auto, Err("soft is a GPU only in software")),
        (&[card], Some(1), Choice::Gpu, Err("there is no GPU 1; `riffle devices` lists them")),
        (&[], None, Choice::Gpu, Err("no GPU was found")),
    ] {
        assert_eq!(
            pick(offers, wanted, choice).map_err(|error| error.to_string()),
            expected.map_err(String::from)
        );
    }
}
