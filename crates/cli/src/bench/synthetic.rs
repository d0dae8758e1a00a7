//! `riffle bench --synthetic`: a published model's speed on this machine, without its file.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use riffle_cpu::Cpu;
use riffle_doctor::{Geometry, Synthetic};
use riffle_model::ModelSpec;

use super::lines::{self, DEPTHS, Line, Test, Timer};
use super::{Args, kernels};
use crate::args::values::{Auto, Size};
use crate::load::Hardware;
use crate::machine;

/// The layers in the sweep over thread counts, where the whole of a large model would take many minutes.
const SWEEP_LAYERS: usize = 8;

pub fn geometry() -> impl TypedValueParser<Value = Geometry> {
    let named =
        |name: String| Geometry::PUBLISHED.into_iter().find(|known| known.name.eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(Geometry::PUBLISHED.map(|known| known.name))
        .map(move |name| named(name).expect("it is listed"))
}

pub fn bench(geometry: Geometry, args: &Args) -> Result<()> {
    ensure!(!args.load.alters_weights(), "--quantize and --repack off need a model's file, not --synthetic");
    let layers = args.layers.unwrap_or(geometry.layers);
    ensure!(layers <= geometry.layers, "--layers is {layers}, but {} has {}", geometry.name, geometry.layers);
    let mut hardware = Hardware::new(&args.load.hardware)?;
    let synthetic = Synthetic::new(geometry.with_layers(layers));
    let spec = synthetic.spec();
    hardware.try_gpu(&spec, args.load.kv_format)?;
    report(&synthetic, spec, &mut hardware, args)?;
    let is_native = hardware.gpu().is_some_and(|device| device.extras().native.is_some());
    let has_fallback = hardware
        .gpu()
        .is_some_and(|device| device.adapter().with_fallbacks().any(|way| way.extras().native.is_none()));
    if let Some(flags) = args.load.hardware.also_portable().filter(|_| is_native && has_fallback) {
        writeln!(io::stdout(), "\nWith the portable kernels\n")?;
        // The first device's memory must be free before the second's is measured.
        hardware = Hardware::new(&flags)?;
        let spec = synthetic.spec();
        hardware.try_gpu(&spec, args.load.kv_format)?;
        hardware.gpu().context("the portable kernels cannot be used; `riffle doctor` says why")?;
        return report(&synthetic, spec, &mut hardware, args);
    }
    if hardware.gpu().is_some() || args.load.hardware.threads.0.is_some() {
        return Ok(());
    }

    writeln!(io::stdout(), "\nBy thread count")?;
    let synthetic = Synthetic::new(geometry.with_layers(layers.min(SWEEP_LAYERS)));
    let (spec, mut flags) = (synthetic.spec(), args.load.hardware.without_gpu());
    for threads in thread_counts(hardware.cpu().threads, std::thread::available_parallelism()?.get()) {
        writeln!(io::stdout())?;
        flags.threads = Auto(Some(threads));
        report(&synthetic, spec.clone(), &mut Hardware::new(&flags)?, args)?;
    }
    Ok(())
}

/// The powers of two below the default, the default, and every hardware thread.
fn thread_counts(default: usize, all: usize) -> Vec<usize> {
    let powers = (0..).map(|exponent| 1 << exponent).take_while(|&count| count < default);
    powers.chain([default]).chain((all > default).then_some(all)).collect()
}

/// Each line is written as soon as it is known, so that a run that is cut short still says something.
fn report(synthetic: &Synthetic, spec: ModelSpec, hardware: &mut Hardware, args: &Args) -> Result<()> {
    let (format, depths) = (args.load.kv_format, args.depth.map_or(DEPTHS.into(), |depth| vec![depth]));
    let rows = args.row_counts([1, Synthetic::BLOCK]).into_iter().map(Test::Rows);
    let prefill = (args.prompt_tokens > 0).then_some(Test::Prefill(args.prompt_tokens));
    let tests: Vec<_> = rows.chain([Test::Round]).chain(prefill).collect();
    let capacity = lines::capacity(synthetic, &tests, depths[depths.len() - 1]);
    hardware.make_room(&spec, capacity, format, hardware.room().limit)?;
    let (demand, limit) = (hardware.estimate(&spec, capacity, format)?, machine::memory());
    let shared = demand.device.total.saturating_sub(hardware.room().dedicated);
    // The spec is dropped, but for its tables, before the working memory is first touched.
    let bytes = demand.weights - demand.mapped
        + shared
        + synthetic.source_bytes().max(demand.mapped + demand.working);
    ensure!(bytes <= limit.bytes, "{synthetic} takes {}, more than {limit}; try fewer --layers", Size(bytes));
    hardware.log();

    let mut out = io::stdout();
    let ceilings = match hardware.gpu() {
        Some(device) => device.ceilings()?,
        None => Cpu::new(hardware.cpu())?.ceilings(limit.bytes / 2)?,
    };
    writeln!(out, "{synthetic} on {hardware}\nceilings: {}\n{}", lines::describe(ceilings), Line::HEADING)?;
    let model = hardware.load(&spec, capacity, format)?;
    drop(spec);
    let mut timer = Timer::new(model, synthetic, format, ceilings)?;
    let table = || depths.iter().flat_map(|&depth| tests.iter().map(move |&test| (test, depth)));
    for (test, depth) in table() {
        writeln!(out, "{}", timer.time(test, depth, args.rounds)?)?;
    }
    let Some(device) = hardware.gpu() else { return Ok(()) };
    table().try_for_each(|(test, depth)| {
        let (name, steps) = (format!("{test} at depth {depth}"), test.work().steps().len());
        kernels::report(&mut out, device, &name, steps, || timer.run(test, depth).map(drop))
    })
}

#[test]
fn the_sweep_doubles_up_to_the_cores_and_then_takes_every_thread() {
    assert_eq!(thread_counts(1, 1), [1]);
    assert_eq!(thread_counts(16, 16), [1, 2, 4, 8, 16]);
    assert_eq!(thread_counts(6, 12), [1, 2, 4, 6, 12]);
}
