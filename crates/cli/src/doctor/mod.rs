//! `riffle doctor`: checks and times the kernels on each of this machine's devices, with no model file.

mod report;
mod timings;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use riffle::{DeviceChoice, GpuKernels, Isa};
use riffle_cpu::Cpu;
use riffle_doctor::{Outcome, Subject};

use crate::args::values::{self, Auto};
use crate::flags::hardware;
use crate::gpu;
use report::{DeviceReport, Report};

#[derive(clap::Args)]
pub struct Args {
    /// What to examine; auto is the CPU and every GPU that is not software
    #[arg(long, default_value = "auto", value_parser = hardware::device())]
    device: DeviceChoice,
    /// Only this GPU, by its number in `riffle devices`
    #[arg(long, value_name = "N", default_value = "auto", value_parser = values::auto_or_count)]
    gpu: Auto,
    /// Which of a GPU's kernels to examine; auto is each kind in turn
    #[arg(long, value_name = "KERNELS", default_value = "auto", value_parser = hardware::kernels())]
    gpu_kernels: GpuKernels,
    /// Time no layers
    #[arg(long)]
    checks_only: bool,
    /// Run only the checks whose names have one of these words, and measure nothing
    #[arg(long, value_name = "WORDS", value_delimiter = ',')]
    only: Vec<String>,
    /// Write the report as JSON
    #[arg(long)]
    json: bool,
    /// Threads for the CPU's kernels; auto is one for each usable physical performance core
    #[arg(long, short, value_name = "N", default_value = "auto")]
    #[arg(value_parser = values::auto_or(values::count(1..=1024)))]
    threads: Auto,
    /// Use this instruction set instead of the best that the CPU has
    #[arg(long, value_name = "ISA")]
    cpu_isa: Option<Isa>,
}

pub fn doctor(args: Args) -> Result<()> {
    let usual = riffle_cpu::Settings::default();
    let cpu =
        riffle_cpu::Settings { threads: args.threads.0.unwrap_or(usual.threads), isa: args.cpu_isa, ..usual };
    Cpu::new(cpu)?;
    let (gpus, left_out) = match args.device {
        DeviceChoice::Cpu => Default::default(),
        device => gpu::subjects(device, args.gpu.0, args.gpu_kernels)?,
    };
    let subjects = Vec::from_iter(
        (args.device != DeviceChoice::Gpu).then_some(Subject::Cpu(cpu)).into_iter().chain(gpus),
    );
    let words: Vec<_> = args.only.iter().map(|word| word.trim().to_lowercase()).collect();
    let has = |name: &str, word: &String| name.to_lowercase().contains(word);
    for word in &words {
        let is_known = subjects.iter().flat_map(Subject::check_names).any(|name| has(&name, word));
        ensure!(is_known, "--only: no check has {word:?} in its name");
    }

    let (mut report, mut out) = (Report::new(left_out), io::stdout());
    let mut show = |text: &dyn std::fmt::Display| if args.json { Ok(()) } else { write!(out, "{text}") };
    show(&report)?;
    for subject in &subjects {
        let mut device = DeviceReport::new(subject)?;
        tracing::info!("Checking {}", device.name);
        let is_wanted = |name: &str| words.is_empty() || words.iter().any(|word| has(name, word));
        device.checks.add(subject.check(is_wanted, |Outcome { name, failure }| {
            tracing::debug!("{name}: {}", failure.as_deref().unwrap_or("passed"));
        }));
        // The verdict is shown first, in case the timings hang or are cut short.
        show(&device)?;
        if words.is_empty() {
            tracing::info!("Timing {}", device.name);
            device.measurements = timings::measure(subject, !args.checks_only);
            show(&device.measurements)?;
        }
        report.devices.push(device);
    }
    if args.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)?;
    }
    let failed: Vec<_> = report.devices.iter().filter_map(DeviceReport::failed).collect();
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}
