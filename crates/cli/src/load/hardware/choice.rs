//! Which GPU to use, if any.

use anyhow::{Context, Result, ensure};
use riffle_cpu::Cpu;
use riffle_engine::DeviceRoom;
use riffle_formats::DType;
use riffle_gpu::trial::{self, Speed};
use riffle_gpu::{Adapter, Device, Gpu, Kind};

use super::args::{Choice, HardwareArgs};
use crate::machine;

/// In shared memory, what the process is left beside the GPU's part.
const HOST_BYTES: usize = 1 << 30;

/// What a choice depends on, of an adapter.
#[derive(Clone, Copy)]
struct Offer<'a> {
    name: &'a str,
    kind: Kind,
    lack: Option<&'a str>,
}

pub fn adapter(args: &HardwareArgs) -> Result<Adapter> {
    ensure!(args.n_gpu_layers.0 != Some(0) || args.device == Choice::Gpu, "--n-gpu-layers is 0");
    let mut adapters = Adapter::all();
    let offers: Vec<_> = (adapters.iter())
        .map(|adapter| Offer { name: adapter.name(), kind: adapter.kind(), lack: adapter.lack() })
        .collect();
    let index = pick(&offers, args.gpu.0, args.device)?;
    Ok(adapters.swap_remove(index))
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
        None => (0..offers.len()).find_map(|index| judge(index).ok()).map_or_else(|| judge(0), Ok),
    }
}

/// Checks its kernels against the CPU's and, unless it was demanded, its speed. Also gives warnings.
pub fn open(
    adapter: &Adapter,
    args: &HardwareArgs,
    cpu: riffle_cpu::Settings,
    types: &[DType],
) -> Result<(Device, Vec<String>)> {
    let (name, mut cpu) = (adapter.name(), Cpu::new(riffle_cpu::Settings { max_rows: trial::ROWS, ..cpu })?);
    let (device, refusals) =
        trial::open(adapter, &mut cpu, types).with_context(|| format!("{name} failed its check"))?;
    if args.device == Choice::Auto {
        let speed = Speed::of(&mut Gpu::new(&device, trial::ROWS)?, Speed::SIDE)?;
        let ratio = speed.over(Speed::of(&mut cpu, Speed::SIDE)?);
        ensure!(ratio > 1.0, "{name} has {ratio:.2} times the CPU's speed; --device gpu uses it anyway");
    }
    Ok((device, refusals.iter().map(|refusal| format!("{name} failed its check {refusal}")).collect()))
}

pub fn room(adapter: &Adapter, args: &HardwareArgs) -> Result<DeviceRoom> {
    let is_shared = adapter.shares_host_memory();
    let limit = match args.gpu_memory.0 {
        Some(limit) => limit,
        None => {
            let free = adapter.memory().context("its memory is unknown; give it with --gpu-memory")?;
            let on_host =
                if is_shared { machine::memory().bytes.saturating_sub(HOST_BYTES) } else { usize::MAX };
            // The rest is for the driver and the desktop.
            free.saturating_sub((free / 16).clamp(256 << 20, 1 << 30)).min(on_host)
        }
    };
    Ok(DeviceRoom { limit, is_shared })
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
