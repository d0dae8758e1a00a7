//! From a model's name to a running engine. Nothing is logged until the model is known to be runnable
//! and to fit, so that a refusal is the only line on standard error.

mod chat;
mod check;
mod disk;
mod draft;
mod engine;
mod extras;
mod finished;
mod hardware;
mod identity;
mod memory;
mod offload;
mod published;
mod reasons;
mod sharing;
mod sources;
#[cfg(test)]
mod tests;
mod vision;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use riffle_chat::{Chat, ChatSettings};
use riffle_formats::{Checkpoint, DType};
use riffle_hub::{Catalog, Resolved};
use riffle_model::{Capacity, Model, ModelSpec, Repackable};
use riffle_ops::KvFormat;

use crate::args::values;
pub use chat::ChatArgs;
pub use check::{Check, Findings};
pub use disk::{DiskArgs, DiskCache};
pub use engine::{EngineArgs, Started};
pub use hardware::{Choice, Hardware, HardwareArgs, Kernels};
use identity::Files;
pub use identity::executable;
pub use memory::Budget;
pub use published::draft as published_draft;
pub use reasons::folded;
use sharing::Allowance;
pub use sharing::Baseline;
use sources::Sources;
pub use vision::{MEDIA_WORKER, MOST_PIXELS, VisionArgs, connect};

/// The most rows in a step.
pub const STEP_ROWS: usize = 512;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Loading")]
pub struct LoadArgs {
    /// The branch, tag or commit of a Hub repository
    #[arg(long)]
    revision: Option<String>,
    /// Never use the network
    #[arg(long)]
    offline: bool,
    /// Convert a float checkpoint's matrices as they load
    #[arg(long, value_name = "TYPE")]
    quantize: Option<Quantize>,
    /// Whether to repack weights for speed; off leaves them in the file, to start sooner and share it
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    repack: Repack,
    /// How keys and values are stored
    #[arg(long, value_name = "FORMAT", default_value = "int8", value_parser = values::kv_format())]
    #[arg(alias = "cache-type-k")]
    pub kv_format: KvFormat,
    #[command(flatten)]
    pub hardware: HardwareArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Quantize {
    #[value(name = "q8_0")]
    Q8_0,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Repack {
    Auto,
    #[value(alias = "none")]
    Off,
}

/// Marks an error that the CPU may not have.
#[derive(Debug, thiserror::Error)]
#[error("cannot start on the GPU")]
struct GpuFailed;

/// Marks one that Vulkan may not have on the same card.
#[derive(Debug, thiserror::Error)]
#[error("cannot start on CUDA")]
struct CudaFailed;

impl LoadArgs {
    /// Runs `start`. If it fails on CUDA or on a GPU that was not demanded, runs it again on the next best.
    pub fn start<T>(&self, model: &str, start: impl Fn(Plan) -> Result<T>) -> Result<T> {
        self.start_with(|args| Plan::new(model, args), start)
    }

    /// The same for a model that has been found already.
    pub fn start_found<T>(&self, model: &Resolved, start: impl Fn(Plan) -> Result<T>) -> Result<T> {
        self.start_with(|args| Plan::open(model.clone(), Hardware::new(&args.hardware)?, args), start)
    }

    fn start_with<T>(
        &self,
        plan: impl Fn(&Self) -> Result<Plan>,
        start: impl Fn(Plan) -> Result<T>,
    ) -> Result<T> {
        let outcome = start(plan(self)?);
        let Err(error) = &outcome else { return outcome };
        let Some((next, name)) = self.after(error) else { return outcome };
        tracing::warn!("{error:#}; trying {name}");
        // Vulkan may fail too, and then the CPU is left.
        if error.is::<CudaFailed>() { next.start_with(plan, start) } else { start(plan(&next)?) }
    }

    /// The flags to try after this error, and the name of what they run on.
    fn after(&self, error: &anyhow::Error) -> Option<(Self, &'static str)> {
        if error.is::<CudaFailed>() {
            Some((Self { hardware: self.hardware.also_portable()?, ..self.clone() }, "Vulkan"))
        } else {
            error.is::<GpuFailed>().then(|| (self.without_gpu(), "the CPU"))
        }
    }

    pub fn hub(&self) -> riffle_hub::Options {
        let usual = riffle_hub::Options::from_env();
        riffle_hub::Options {
            revision: self.revision.clone(),
            offline: usual.offline || self.offline,
            ..usual
        }
    }

    /// Whether the weights are to be anything but repacked as they are.
    pub fn alters_weights(&self) -> bool {
        self.quantize.is_some() || self.repack == Repack::Off
    }

    pub fn without_gpu(&self) -> Self {
        Self { hardware: self.hardware.without_gpu(), ..self.clone() }
    }
}

/// A model that is on disk and known to be runnable, with the back end that it will run on.
pub struct Plan {
    pub name: String,
    pub spec: ModelSpec,
    checkpoint: Option<Checkpoint>,
    files: Files,
    sources: Sources,
    /// The draft and the tower that were chosen, unless they are the model's own.
    pub draft: Option<String>,
    pub projector: Option<PathBuf>,
    /// In a plan that is never started, it keeps the files of a draft that is not on disk.
    draft_stand_ins: Option<Catalog>,
    /// What a draft may fall back on: the model with lower limits on pixels, then without a tower that was only found.
    cheaper_vision: Vec<ModelSpec>,
    /// Held back until the start is sure to go ahead.
    warnings: Vec<String>,
    pub hardware: Hardware,
    kv_format: KvFormat,
    repack: Repack,
    /// Only beside or after other models.
    allowance: Option<Allowance>,
    /// The size of the process when the budget was made.
    resident: usize,
}

impl Plan {
    pub fn new(model: &str, args: &LoadArgs) -> Result<Self> {
        let hardware = Hardware::new(&args.hardware)?;
        Self::open(riffle_hub::resolve(model, &args.hub())?, hardware, args)
    }

    fn open(model: Resolved, hardware: Hardware, args: &LoadArgs) -> Result<Self> {
        let hub = args.hub();
        let checkpoint = finished::open(&model.path)?;
        let spec = ModelSpec::read(&checkpoint).with_context(|| model.path.display().to_string())?;
        Self::of(model.name.clone(), checkpoint, spec, hardware, Sources::Downloads { model, hub }, args)
    }

    fn of(
        name: String,
        checkpoint: Checkpoint,
        mut spec: ModelSpec,
        mut hardware: Hardware,
        sources: Sources,
        args: &LoadArgs,
    ) -> Result<Self> {
        let files = Files::of(&checkpoint);
        if let Some(Quantize::Q8_0) = args.quantize {
            spec = spec.quantize(DType::Q8_0)?;
        }
        hardware.try_gpu(&spec, args.kv_format)?;
        Ok(Self {
            name,
            spec,
            checkpoint: Some(checkpoint),
            files,
            sources,
            draft: None,
            projector: None,
            draft_stand_ins: None,
            cheaper_vision: Vec::new(),
            warnings: Vec::new(),
            hardware,
            kv_format: args.kv_format,
            repack: args.repack,
            allowance: None,
            resident: 0,
        })
    }

    pub fn chat(&self, settings: ChatSettings) -> Result<Chat> {
        let mut chat = Chat::load(self.checkpoint()).with_context(|| self.name.clone())?;
        chat.configure(settings)?;
        Ok(chat)
    }

    /// A draft or a tower may need kernels that the model alone does not.
    pub fn check_gpu(&mut self) -> Result<()> {
        self.hardware.check(&self.spec, self.kv_format)
    }

    /// `None` for a plan from headers.
    pub fn resolved(&self) -> Option<&Resolved> {
        if let Sources::Downloads { model, .. } = &self.sources { Some(model) } else { None }
    }

    pub fn file_bytes(&self) -> u64 {
        self.files.bytes()
    }

    pub fn describe(&self) -> String {
        let (architecture, megabytes) = (self.spec.architecture(), self.spec.weight_bytes() as f64 / 1e6);
        format!("{} ({architecture}, {megabytes:.0} MB) on {}", self.name, self.hardware)
    }

    /// The matrices to repack if there is room.
    pub fn repackable(&self) -> Repackable {
        match self.repack {
            Repack::Auto => self.spec.repackable(),
            Repack::Off => Repackable::default(),
        }
    }

    /// Each model gets a back end of its own, so that dropping it frees everything.
    pub fn load(&self, capacity: Capacity, repacked: usize) -> Result<Box<dyn Model>> {
        let loaded = self.hardware.load(&self.spec.repacking(repacked), capacity, self.kv_format);
        loaded.context(format!("cannot load {}", self.name))
    }

    /// A header holds a whole vocabulary as strings.
    fn drop_headers(&mut self) {
        self.checkpoint = None;
        self.cheaper_vision.clear();
        crate::machine::trim_heap();
    }

    fn checkpoint(&self) -> &Checkpoint {
        self.checkpoint.as_ref().expect("kept until the engine starts")
    }
}
