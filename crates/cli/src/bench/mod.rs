//! `riffle bench`: the speed of the model's steps alone, with no scheduler, sampler or tokenizer.

mod balance;
mod driver;
mod image;
pub mod lines;
mod synthetic;
mod work;

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use riffle::MAX_CONTEXT;
use riffle::bench::BareModel;
use riffle::hardware::STEP_ROWS;
use riffle_doctor::Geometry;
use riffle_model::Capacity;
use riffle_ops::PAGE_TOKENS;

use crate::args::values;
use crate::flags::LoadArgs;
use crate::gpu;
use driver::Driver;
use work::Work;

#[derive(clap::Args)]
pub struct Args {
    /// A file, a folder, or OWNER/REPO[:VARIANT] on the Hugging Face Hub
    #[arg(required_unless_present = "synthetic")]
    model: Option<String>,
    /// Instead, a model of this published geometry with its draft, made in memory from random weights
    #[arg(long, value_name = "SIZE", value_parser = synthetic::geometry())]
    #[arg(conflicts_with_all = ["model", "steps", "draft_model", "mmproj", "image"])]
    synthetic: Option<Geometry>,
    /// Only this many of a synthetic model's layers
    #[arg(long, value_name = "N", conflicts_with = "model", value_parser = values::count(4..=64))]
    layers: Option<usize>,
    /// Instead of timing a synthetic model, simulate how its steps would divide over these counts of CPU threads
    #[arg(long, value_name = "LIST", conflicts_with = "model", value_delimiter = ',', value_parser = values::count(1..=1024))]
    simulate_threads: Vec<usize>,
    /// Tokens to prefill; 0 leaves prefill out
    #[arg(long, value_name = "TOKENS", default_value = "512", value_parser = values::tokens(0..=MAX_CONTEXT))]
    prompt_tokens: usize,
    /// Tokens already in the context when each round starts [default: 0, and also 32K if synthetic]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens(0..=MAX_CONTEXT))]
    depth: Option<usize>,
    /// Rows in a step, each with its logits, such as 1,2-4,8; 1 is decode [default: 1-16, or 1,8 if synthetic]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = values::span(1..=STEP_ROWS))]
    rows: Vec<RangeInclusive<usize>>,
    /// Steps in a round, for each count of rows
    #[arg(long, value_name = "N", default_value = "4", value_parser = values::count(1..=1024))]
    steps: usize,
    /// Timed rounds, after one to warm up; the median is shown
    #[arg(long, value_name = "N", default_value = "3", value_parser = values::count(1..=1024))]
    rounds: usize,
    /// Also time this draft, and run the steps of several rows as its verification
    #[arg(long, value_name = "MODEL")]
    draft_model: Option<String>,
    /// Also time an image through this vision projector, or a checkpoint's own tower
    #[arg(long, value_name = "FILE")]
    mmproj: Option<PathBuf>,
    /// The size of that image
    #[arg(long, value_name = "WIDTHxHEIGHT", default_value = "768x768", value_parser = image::ImageSize::parse)]
    image: image::ImageSize,
    #[command(flatten)]
    load: LoadArgs,
}

impl Args {
    fn row_counts(&self, default: impl IntoIterator<Item = usize>) -> Vec<usize> {
        if self.rows.is_empty() {
            Vec::from_iter(default)
        } else {
            self.rows.iter().cloned().flatten().collect()
        }
    }
}

pub fn bench(args: Args) -> Result<()> {
    match (args.synthetic, &args.model) {
        (Some(geometry), _) => synthetic::bench(geometry, &args),
        (None, model) => bench_file(model.as_deref().expect("clap requires one of the two"), &args),
    }
}

fn bench_file(model: &str, args: &Args) -> Result<()> {
    let (depth, row_counts) = (args.depth.unwrap_or(0), args.row_counts(1..=16));
    let prefill = (args.prompt_tokens > 0).then_some(Work::Prefill { tokens: args.prompt_tokens });
    let decodes = row_counts.iter().map(|&rows| Work::Decode { rows, steps: args.steps });
    let table: Vec<_> = prefill.into_iter().chain(decodes).collect();
    let outputs = row_counts.iter().copied().fold(1, usize::max);

    let mut options = args.load.options();
    options.draft.model.clone_from(&args.draft_model);
    let mut bare =
        BareModel::open(model, &options, args.mmproj.as_deref().map(|path| (path, args.image.pixels())))?;
    let (draft, grid) =
        (bare.spec().draft(), bare.spec().vision().map(|shape| args.image.grid(shape)).transpose()?);
    let outputs = outputs.max(draft.map_or(0, |draft| draft.rows));
    let pages = (depth + args.prompt_tokens.max(outputs * args.steps)).div_ceil(PAGE_TOKENS);
    let speculative_rows = if draft.is_some() { outputs } else { 0 };
    let capacity = Capacity { rows: STEP_ROWS, outputs, pages, slots: 1, speculative_rows };
    let mut driver = Driver::new(bare.load(capacity)?);
    let (description, traffic) = (bare.describe(), bare.spec().traffic());
    let mut out = io::stdout();
    writeln!(out, "{description}\ndepth {depth}, median of {} rounds\n", args.rounds)?;
    writeln!(out, "{:<16}{:>12}{:>12}{:>12}{:>12}", "test", "ms/step", "tok/s", "GB/s", "GMAC/s")?;

    driver.time(Work::Prefill { tokens: depth }, 0)?;
    let mut image_macs = 0;
    // Every round goes through all the lines, so that a machine whose speed drifts treats them alike.
    // Each starts at the same position. Recurrent state runs on, which costs the same.
    let mut round = || -> Result<Vec<Duration>> {
        let mut times = table.iter().map(|&work| driver.time(work, depth)).collect::<Result<Vec<_>>>()?;
        times.extend(draft.map(|draft| driver.time_draft(draft, depth)).transpose()?);
        if let Some(grid) = grid {
            let time;
            (time, image_macs) = image::time(driver.model.as_mut(), grid)?;
            times.push(time);
        }
        Ok(times)
    };
    round()?;
    let rounds = (0..args.rounds).map(|_| round()).collect::<Result<Vec<_>>>()?;
    for (line, work) in table.iter().enumerate() {
        let [milliseconds, tokens, gigabytes, gigamacs] = work.rates(traffic, median(&rounds, line));
        writeln!(
            out,
            "{:<16}{milliseconds:>12.2}{tokens:>12.2}{gigabytes:>12.2}{gigamacs:>12.2}",
            work.name()
        )?;
    }
    if let Some(draft) = draft {
        let milliseconds = median(&rounds, table.len()).as_secs_f64() * 1e3;
        writeln!(out, "{:<16}{milliseconds:>12.2}", format!("draft {}", draft.depth))?;
    }
    if let Some(grid) = grid {
        let seconds = median(&rounds, rounds[0].len() - 1).as_secs_f64();
        let [milliseconds, tokens, gigamacs] =
            [seconds * 1e3, grid.cells() as f64 / seconds, image_macs as f64 / 1e9 / seconds];
        let name = format!("image {}x{}", args.image.width, args.image.height);
        writeln!(out, "{name:<16}{milliseconds:>12.2}{tokens:>12.2}{gigamacs:>24.2}")?;
    }
    // Prefill, and the first and last counts of rows.
    let detailed = usize::from(prefill.is_some());
    for (_, &work) in
        table.iter().enumerate().filter(|&(line, _)| line <= detailed || line + 1 == table.len())
    {
        let run = || driver.time(work, depth).map(drop);
        gpu::profile(&mut out, bare.hardware(), &work.name(), work.steps().len(), run)?;
    }
    Ok(())
}

fn median(rounds: &[Vec<Duration>], line: usize) -> Duration {
    lines::median(rounds.iter().map(|round| round[line]).collect())
}
