//! `riffle bench`: the speed of the model's steps alone, with no scheduler, sampler or tokenizer.

mod image;
mod kernels;

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use riffle_model::{Capacity, DraftShape, Model, Traffic};
use riffle_ops::conformance::Random;
use riffle_ops::{Candidates, PAGE_TOKENS, Place, Query, Step};

use crate::args::values::{self, MAX_CONTEXT};
use crate::load::{LoadArgs, Plan, STEP_ROWS};

/// Candidates asked of each row of logits, as under the default sampling.
const TOP_K: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// A file, a folder, or OWNER/REPO[:VARIANT] on the Hugging Face Hub
    model: String,
    /// Tokens to prefill; 0 leaves prefill out
    #[arg(long, value_name = "TOKENS", default_value = "512", value_parser = values::tokens(0..=MAX_CONTEXT))]
    prompt_tokens: usize,
    /// Tokens already in the context when each round starts
    #[arg(long, value_name = "TOKENS", default_value = "0", value_parser = values::tokens(0..=MAX_CONTEXT))]
    depth: usize,
    /// Rows in a step, each with its logits, such as 1,2-4,8; 1 is decode
    #[arg(long, value_name = "LIST", default_value = "1-16", value_delimiter = ',')]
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
    #[arg(long, value_name = "WIDTHxHEIGHT", default_value = "768x768", value_parser = image::Size::parse)]
    image: image::Size,
    #[command(flatten)]
    load: LoadArgs,
}

/// One round of a line of the table.
#[derive(Clone, Copy)]
enum Work {
    /// A prompt in the largest steps, with logits for its last row.
    Prefill { tokens: usize },
    /// Steps with logits for every row.
    Decode { rows: usize, steps: usize },
}

pub fn bench(args: Args) -> Result<()> {
    let prefill = (args.prompt_tokens > 0).then_some(Work::Prefill { tokens: args.prompt_tokens });
    let decodes = args.rows.iter().cloned().flatten().map(|rows| Work::Decode { rows, steps: args.steps });
    let table: Vec<_> = prefill.into_iter().chain(decodes).collect();
    let outputs = args.rows.iter().map(|rows| *rows.end()).fold(1, usize::max);

    let mut plan = Plan::new(&args.model, &args.load)?;
    if let Some(name) = &args.draft_model {
        plan.blueprint = plan.read_draft(name)?.0;
    }
    if let Some(path) = &args.mmproj {
        plan.blueprint = plan.read_projector(path, &[args.image.pixels()])?.remove(0);
    }
    let (draft, grid) =
        (plan.blueprint.draft(), plan.blueprint.vision().map(|shape| args.image.grid(shape)).transpose()?);
    let outputs = outputs.max(draft.map_or(0, |draft| draft.rows));
    let pages = (args.depth + args.prompt_tokens.max(outputs * args.steps)).div_ceil(PAGE_TOKENS);
    let tape_rows = if draft.is_some() { outputs } else { 0 };
    let capacity = Capacity { rows: STEP_ROWS, outputs, pages, slots: 1, tape_rows };
    plan.make_room(capacity)?;
    plan.hardware.log();
    let (description, traffic) = (plan.describe(), plan.blueprint.traffic());
    let mut driver = Driver::new(plan.load(capacity, plan.repackable().all)?);
    let mut out = io::stdout();
    writeln!(out, "{description}\ndepth {}, median of {} rounds\n", args.depth, args.rounds)?;
    writeln!(out, "{:<16}{:>12}{:>12}{:>12}{:>12}", "test", "ms/step", "tok/s", "GB/s", "GMAC/s")?;

    driver.time(Work::Prefill { tokens: args.depth }, 0)?;
    let mut image_macs = 0;
    // Every round goes through all the lines, so that a machine whose speed drifts treats them alike.
    // Each starts at the same position. Recurrent state runs on, which costs the same.
    let mut round = || -> Result<Vec<Duration>> {
        let mut times =
            table.iter().map(|&work| driver.time(work, args.depth)).collect::<Result<Vec<_>>>()?;
        times.extend(draft.map(|draft| driver.time_draft(draft, args.depth)).transpose()?);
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
    let Some(device) = plan.hardware.gpu() else { return Ok(()) };
    // Prefill, and the first and last counts of rows.
    let detailed = usize::from(prefill.is_some());
    for (_, &work) in
        table.iter().enumerate().filter(|&(line, _)| line <= detailed || line + 1 == table.len())
    {
        let run = || driver.time(work, args.depth).map(drop);
        kernels::report(&mut out, device, &work.name(), work.steps().len(), run)?;
    }
    Ok(())
}

fn median(rounds: &[Vec<Duration>], line: usize) -> Duration {
    let mut times: Vec<_> = rounds.iter().map(|round| round[line]).collect();
    times.sort_unstable();
    (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2
}

impl Work {
    fn name(self) -> String {
        match self {
            Self::Prefill { tokens } => format!("prefill {tokens}"),
            Self::Decode { rows: 1, .. } => "decode".into(),
            Self::Decode { rows, .. } => format!("{rows} rows"),
        }
    }

    /// Each step's rows, and how many of them have logits.
    fn steps(self) -> Vec<(usize, usize)> {
        match self {
            Self::Prefill { tokens } => {
                let left = (0..tokens).step_by(STEP_ROWS).map(|done| tokens - done);
                left.map(|left| (left.min(STEP_ROWS), usize::from(left <= STEP_ROWS))).collect()
            }
            Self::Decode { rows, steps } => vec![(rows, rows); steps],
        }
    }

    /// Milliseconds a step; then tokens, gigabytes and billions of multiply-adds a second.
    fn rates(self, traffic: Traffic, time: Duration) -> [f64; 4] {
        let (steps, seconds) = (self.steps(), time.as_secs_f64());
        let (rows, outputs) = steps.iter().fold((0, 0), |sums, step| (sums.0 + step.0, sums.1 + step.1));
        let bytes = steps.len() * traffic.weight_bytes;
        let macs = rows * traffic.layer_macs + outputs * traffic.output_macs;
        let billions = |total: usize| total as f64 / 1e9 / seconds;
        [seconds * 1e3 / steps.len() as f64, rows as f64 / seconds, billions(bytes), billions(macs)]
    }
}

/// Feeds one sequence of random tokens, which spreads the rows over the experts.
struct Driver {
    model: Box<dyn Model>,
    random: Random,
    pages: Vec<u32>,
    step: Step,
    queries: Vec<Query>,
    answers: Vec<Candidates>,
}

impl Driver {
    fn new(model: Box<dyn Model>) -> Self {
        let Capacity { outputs, pages, .. } = model.capacity();
        Self {
            model,
            random: Random::new(0),
            pages: (0..pages as u32).collect(),
            step: Step::default(),
            queries: vec![Query { keep: TOP_K, ..Query::default() }; outputs],
            answers: vec![Candidates::default(); outputs],
        }
    }

    fn time(&mut self, work: Work, mut past: usize) -> Result<Duration> {
        let mut time = Duration::ZERO;
        for (rows, outputs) in work.steps() {
            let tokens: Vec<_> =
                (0..rows).map(|_| self.random.below(self.model.vocabulary()) as u32).collect();
            let tentative = self.model.draft().is_some() && rows > 1 && rows == outputs;
            self.step.clear();
            self.step.push(&tokens, Place { past, pages: &self.pages, slot: 0, tentative }, outputs);
            let began = Instant::now();
            self.model.forward(&self.step, &self.queries[..outputs], &mut self.answers[..outputs])?;
            if tentative {
                self.model.commit(0, rows);
            }
            time += began.elapsed();
            past += rows;
        }
        Ok(time)
    }

    fn time_draft(&mut self, draft: DraftShape, past: usize) -> Result<Duration> {
        self.step.clear();
        self.step.push(&vec![0; draft.rows], Place { past, pages: &self.pages, slot: 0, tentative: true }, 0);
        let began = Instant::now();
        self.model.propose(&self.step, draft.depth, &mut |_, candidates| Some(candidates.first()?.token))?;
        Ok(began.elapsed())
    }
}

#[test]
fn rates_count_weights_once_a_step_and_the_output_matrix_once_a_row_of_logits() {
    let traffic =
        Traffic { weight_bytes: 3_000_000_000, layer_macs: 1_000_000_000, output_macs: 500_000_000 };
    let rates = |work: Work| work.rates(traffic, Duration::from_secs(2));
    assert_eq!(rates(Work::Prefill { tokens: 600 }), [1000.0, 300.0, 3.0, 300.25]);
    assert_eq!(rates(Work::Prefill { tokens: 512 }), [2000.0, 256.0, 1.5, 256.25]);
    assert_eq!(rates(Work::Decode { rows: 8, steps: 4 }), [500.0, 16.0, 6.0, 24.0]);
}
