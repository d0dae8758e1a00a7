//! From a model's name to a running engine. Nothing is logged until it has all succeeded, so that a
//! failure is the only line on standard error.

use std::time::Instant;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use clap::builder::BoolishValueParser;
use riffle_chat::Chat;
use riffle_cpu::{Cpu, Isa};
use riffle_engine::Engine;
use riffle_formats::{Checkpoint, DType};
use riffle_model::{Blueprint, Capacity, Model};
use riffle_ops::{Backend, KvFormat, PAGE_TOKENS};

use crate::args::values::{self, Auto, MAX_CONTEXT};

/// The most rows in a step.
pub const STEP_ROWS: usize = 512;
/// Beyond one whole context, concurrent requests get pages only up to this size.
const SHARED_KV_BYTES: usize = 4 << 30;

#[derive(clap::Args)]
#[command(next_help_heading = "Loading")]
pub struct LoadArgs {
    /// The branch, tag or commit of a Hub repository
    #[arg(long)]
    revision: Option<String>,
    /// Never use the network
    #[arg(long, value_parser = BoolishValueParser::new())]
    offline: bool,
    /// Convert a float checkpoint's matrices as they load
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    quantize: Option<Quantize>,
    /// How keys and values are stored
    #[arg(long, value_name = "FORMAT", default_value = "int8", value_parser = values::kv_format())]
    kv_format: KvFormat,
    /// Where the model runs
    #[arg(long, default_value = "auto")]
    device: Device,
    /// Threads for the kernels; auto is one for each usable physical core
    #[arg(long, short, value_name = "N", default_value = "auto", allow_negative_numbers = true)]
    #[arg(value_parser = values::auto_or(values::count(1..=1024)))]
    threads: Auto,
    /// Use this instruction set instead of the best that the CPU has
    #[arg(long, value_name = "ISA")]
    cpu_isa: Option<Isa>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Generating")]
pub struct EngineArgs {
    /// Tokens in a prompt and its reply together; auto is what the model was trained for
    #[arg(long, short = 'c', visible_alias = "ctx-size", value_name = "TOKENS", default_value = "auto")]
    #[arg(allow_negative_numbers = true, value_parser = values::auto_or(values::tokens(2..=MAX_CONTEXT)))]
    max_context: Auto,
    /// Speculative decoding; there are no drafts, so auto is off
    #[arg(long, default_value = "auto", value_parser = ["auto", "off"])]
    draft: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Quantize {
    #[value(name = "q8_0")]
    Q8_0,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Device {
    Auto,
    Cpu,
    Gpu,
}

/// A model that is on disk and known to be runnable, with the back end that it will run on.
pub struct Plan {
    pub name: String,
    pub blueprint: Blueprint,
    checkpoint: Checkpoint,
    backend: Cpu,
    kv_format: KvFormat,
}

impl Plan {
    pub fn new(model: &str, args: &LoadArgs) -> Result<Self> {
        if args.device == Device::Gpu {
            bail!("--device gpu: riffle has no GPU back end; use --device cpu");
        }
        let defaults = riffle_cpu::Settings::default();
        let threads = args.threads.0.unwrap_or(defaults.threads);
        let backend = Cpu::new(riffle_cpu::Settings { threads, max_rows: STEP_ROWS, isa: args.cpu_isa })?;

        let mut hub =
            riffle_hub::Options { revision: args.revision.clone(), ..riffle_hub::Options::from_env() };
        hub.offline |= args.offline;
        let riffle_hub::Resolved { name, path } = riffle_hub::resolve(model, &hub)?;
        let checkpoint = Checkpoint::open(&path)?;
        let mut blueprint = Blueprint::read(&checkpoint).with_context(|| path.display().to_string())?;
        if let Some(Quantize::Q8_0) = args.quantize {
            blueprint = blueprint.quantize(DType::Q8_0)?;
        }
        Ok(Self { name, blueprint, checkpoint, backend, kv_format: args.kv_format })
    }

    pub fn chat(&self) -> Result<Chat> {
        Chat::load(&self.checkpoint).with_context(|| self.name.clone())
    }

    pub fn describe(&self) -> String {
        let (architecture, megabytes) =
            (self.blueprint.architecture(), self.blueprint.weight_bytes() as f64 / 1e6);
        let (device, threads) = (self.backend.describe(), self.backend.threads());
        let plural = if threads == 1 { "" } else { "s" };
        format!("{} ({architecture}, {megabytes:.0} MB) on {device}, {threads} thread{plural}", self.name)
    }

    pub fn load(self, capacity: Capacity) -> Result<Box<dyn Model>> {
        // A header holds a whole vocabulary as strings.
        drop(self.checkpoint);
        self.blueprint
            .load(self.backend, capacity, self.kv_format)
            .context(format!("cannot load {}", self.name))
    }

    /// `lanes` is how many requests run at once.
    pub fn start(self, args: &EngineArgs, lanes: usize) -> Result<Engine> {
        let trained = self.blueprint.context();
        let max_context = args.max_context.0.unwrap_or(trained.min(MAX_CONTEXT));
        let pages = pages(max_context, lanes, self.blueprint.page_bytes(&self.backend, self.kv_format));
        let (description, began) = (self.describe(), Instant::now());
        let model =
            self.load(Capacity { rows: STEP_ROWS, outputs: lanes, pages, slots: lanes, tape_rows: 0 })?;

        tracing::info!(
            "Loaded {description} in {:.1?}, with a context of {max_context} tokens",
            began.elapsed()
        );
        if max_context > trained {
            tracing::warn!("the model was trained for {trained} tokens; expect poor answers beyond that");
        }
        Ok(Engine::start(
            model,
            riffle_engine::Settings { max_context, max_running: lanes, ..Default::default() },
        ))
    }
}

/// A page costs nothing until it is used, but a busy server may come to use them all.
fn pages(context: usize, lanes: usize, page_bytes: usize) -> usize {
    let one_context = context.div_ceil(PAGE_TOKENS);
    (SHARED_KV_BYTES / page_bytes.max(1)).clamp(one_context, lanes * one_context)
}

#[test]
fn there_are_pages_for_one_context_and_for_more_while_they_are_small() {
    assert_eq!(pages(100, 4, 1 << 10), 16);
    assert_eq!(pages(100, 4, 0), 16);
    assert_eq!(pages(65_536, 4, 1 << 20), 4096);
    assert_eq!(pages(262_144, 4, 1 << 20), 8192);
}
