//! From a model's name to a running engine. Nothing is logged until the model is known to be runnable
//! and to fit, so that a refusal is the only line on standard error.

mod chat;
mod disk;
mod draft;
mod engine;
mod identity;
mod memory;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use clap::builder::BoolishValueParser;
use riffle_chat::{Chat, ChatSettings};
use riffle_cpu::{Cpu, Isa};
use riffle_formats::{Checkpoint, DType};
use riffle_model::{Blueprint, Capacity, Model, Repackable};
use riffle_ops::{Backend, KvFormat};

use crate::args::values::{self, Auto};
pub use chat::ChatArgs;
pub use disk::{DiskArgs, DiskCache};
pub use engine::{EngineArgs, Started};
use identity::Files;

/// The most rows in a step.
pub const STEP_ROWS: usize = 512;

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
    /// Whether to repack weights for speed; off leaves them in the file, to start sooner and share it
    #[arg(long, value_name = "WHEN", default_value = "auto", ignore_case = true)]
    repack: Repack,
    /// How keys and values are stored
    #[arg(long, value_name = "FORMAT", default_value = "int8", value_parser = values::kv_format())]
    kv_format: KvFormat,
    /// Where the model runs
    #[arg(long, default_value = "auto")]
    device: Device,
    /// Threads for the kernels; auto is one for each usable physical performance core
    #[arg(long, short, value_name = "N", default_value = "auto", allow_negative_numbers = true)]
    #[arg(value_parser = values::auto_or(values::count(1..=1024)))]
    threads: Auto,
    /// Use this instruction set instead of the best that the CPU has
    #[arg(long, value_name = "ISA")]
    cpu_isa: Option<Isa>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Quantize {
    #[value(name = "q8_0")]
    Q8_0,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Repack {
    Auto,
    Off,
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
    checkpoint: Option<Checkpoint>,
    files: Files,
    /// For a draft, whose revision is its own.
    hub: riffle_hub::Options,
    /// Held back until the start is sure to go ahead.
    warnings: Vec<String>,
    cpu: riffle_cpu::Settings,
    /// Answers questions, and never holds a model.
    backend: Cpu,
    kv_format: KvFormat,
    repack: Repack,
}

impl Plan {
    pub fn new(model: &str, args: &LoadArgs) -> Result<Self> {
        if args.device == Device::Gpu {
            bail!("--device gpu: riffle has no GPU back end; use --device cpu");
        }
        let defaults = riffle_cpu::Settings::default();
        let threads = args.threads.0.unwrap_or(defaults.threads);
        let cpu = riffle_cpu::Settings { threads, max_rows: STEP_ROWS, isa: args.cpu_isa };
        let backend = Cpu::new(cpu)?;

        let mut hub =
            riffle_hub::Options { revision: args.revision.clone(), ..riffle_hub::Options::from_env() };
        hub.offline |= args.offline;
        let riffle_hub::Resolved { name, path } = riffle_hub::resolve(model, &hub)?;
        let checkpoint = Checkpoint::open(&path)?;
        let files = Files::of(&checkpoint)?;
        let mut blueprint = Blueprint::read(&checkpoint).with_context(|| path.display().to_string())?;
        if let Some(Quantize::Q8_0) = args.quantize {
            blueprint = blueprint.quantize(DType::Q8_0)?;
        }
        Ok(Self {
            name,
            blueprint,
            checkpoint: Some(checkpoint),
            files,
            hub: riffle_hub::Options { revision: None, ..hub },
            warnings: Vec::new(),
            cpu,
            backend,
            kv_format: args.kv_format,
            repack: args.repack,
        })
    }

    pub fn chat(&self, settings: ChatSettings) -> Result<Chat> {
        let mut chat = Chat::load(self.checkpoint()).with_context(|| self.name.clone())?;
        chat.configure(settings)?;
        Ok(chat)
    }

    pub fn describe(&self) -> String {
        let (architecture, megabytes) =
            (self.blueprint.architecture(), self.blueprint.weight_bytes() as f64 / 1e6);
        let (device, threads) = (self.backend.describe(), self.backend.threads());
        let plural = if threads == 1 { "" } else { "s" };
        format!("{} ({architecture}, {megabytes:.0} MB) on {device}, {threads} thread{plural}", self.name)
    }

    /// The matrices to repack if there is room.
    pub fn repackable(&self) -> Repackable {
        match self.repack {
            Repack::Auto => self.blueprint.repackable(),
            Repack::Off => Repackable::default(),
        }
    }

    /// Each model gets a back end of its own, so that dropping it frees everything.
    pub fn load(&self, capacity: Capacity, repacked: usize) -> Result<Box<dyn Model>> {
        let backend = Cpu::new(riffle_cpu::Settings { max_rows: capacity.rows, ..self.cpu })?;
        let loaded = self.blueprint.repacking(repacked).load(backend, capacity, self.kv_format);
        loaded.context(format!("cannot load {}", self.name))
    }

    fn checkpoint(&self) -> &Checkpoint {
        self.checkpoint.as_ref().expect("kept until the engine starts")
    }
}
