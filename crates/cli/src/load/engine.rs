//! Starts an engine on a model, within a memory plan.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Error, Result, ensure};
use riffle_engine::{Engine, ModelFiles, Settings, StateFormat};

use super::draft::DraftArgs;
use super::{Budget, CudaFailed, GpuFailed, Plan};
use crate::args::values::{self, Auto, MAX_CONTEXT};
use crate::machine::{self, Limit};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Generating")]
pub struct EngineArgs {
    /// Tokens in a prompt and its reply together; auto is what the model was trained for, or what fits
    #[arg(long, short = 'c', visible_alias = "ctx-size", value_name = "TOKENS", default_value = "auto")]
    #[arg(value_parser = values::auto_or(values::tokens(2..=MAX_CONTEXT)))]
    pub max_context: Auto,
    /// The most memory to occupy; auto is what the machine or its container can spare
    #[arg(long, value_name = "SIZE", default_value = "auto", value_parser = values::auto_or(values::bytes))]
    pub max_memory: Auto,
    /// How the cache stores recurrent state; bf16 is half the size, but not exact
    #[arg(long, value_name = "FORMAT", default_value = "fp32", value_parser = values::state_format())]
    pub state_format: StateFormat,
    #[command(flatten)]
    pub(super) draft: DraftArgs,
}

impl EngineArgs {
    pub fn limit(&self) -> Limit {
        self.max_memory.0.map_or_else(machine::memory, Limit::chosen)
    }

    pub fn names_a_draft(&self) -> bool {
        self.draft.names_a_model()
    }

    /// With a model's own settings in place of the flags.
    pub fn overridden(&self, context: Option<usize>, draft: Option<&str>) -> Result<Self> {
        let max_context = Auto(context.or(self.max_context.0));
        Ok(Self { max_context, draft: self.draft.overridden(draft)?, ..self.clone() })
    }
}

pub struct Started {
    pub engine: Engine,
    pub memory_limit: usize,
    /// `cpu` or `gpu`.
    pub device: &'static str,
}

impl Plan {
    /// Decides what runs where, and the draft. It comes before the disk cache is opened, since what is
    /// cached depends on both.
    pub fn arrange(&mut self, args: &EngineArgs, settings: &Settings) -> Result<()> {
        self.check_state_format(args)?;
        self.make_room_to_serve(args, settings).map_err(self.blame())?;
        self.choose_draft(args, settings);
        self.check_gpu().map_err(self.blame())
    }

    pub(super) fn check_state_format(&self, args: &EngineArgs) -> Result<()> {
        ensure!(
            args.state_format == StateFormat::Fp32 || !self.spec.has_windows(),
            "--state-format bf16 is for recurrent state, and {} has sliding windows; --kv-format sets their size",
            self.name
        );
        Ok(())
    }

    pub(super) fn blame(&self) -> fn(Error) -> Error {
        if self.hardware.has_optional_cuda() {
            |error| if error.is::<CudaFailed>() { error } else { error.context(CudaFailed) }
        } else if self.hardware.has_optional_gpu() {
            |error| error.context(GpuFailed)
        } else {
            |error| error
        }
    }

    /// `settings` has the command's wishes for lanes, queue, times and disk. The rest is planned.
    pub fn start(mut self, args: &EngineArgs, settings: Settings) -> Result<Started> {
        let budget = self.budget(args, &settings)?;
        self.start_within(&budget, args, settings)
    }

    pub fn budget(&mut self, args: &EngineArgs, settings: &Settings) -> Result<Budget> {
        self.drop_headers();
        self.resident = machine::resident();
        Budget::plan(self, args, settings).map_err(self.blame())
    }

    /// What the default disk cache holds in memory on its way to and from the disk.
    pub fn staging_bytes(&self, args: &EngineArgs) -> Result<usize> {
        let (page, state) = self.hardware.export_bytes(&self.spec, self.kv_format)?;
        Ok(riffle_engine::staging_bytes(page, args.state_format.bytes(state / size_of::<f32>())))
    }

    pub fn start_within(mut self, budget: &Budget, args: &EngineArgs, settings: Settings) -> Result<Started> {
        self.hardware.log();
        budget.log();
        self.log_draft(args.draft.speculation());
        let (capacity, trained, max_context) = (budget.capacity(), self.spec.context(), budget.plan.context);
        if max_context > trained {
            tracing::warn!("the model was trained for {trained} tokens; expect poor answers beyond that");
        }

        let (began, repacked) = (Instant::now(), budget.plan.repacked);
        let (model, files) = (self.load(capacity, repacked), self.files.clone());
        // First, since a change would explain any other error.
        files.check().map_err(Error::msg)?;
        let model = model.map_err(self.blame())?;
        tracing::info!("Loaded {} in {:.1?}", self.describe(), began.elapsed());
        let device = if self.hardware.gpu().is_some() { "gpu" } else { "cpu" };
        let reload = move || {
            machine::trim_heap();
            let loaded = self
                .hardware
                .recover(&self.spec, self.kv_format)
                .and_then(|()| self.load(capacity, repacked));
            loaded.map_err(|error| format!("{error:#}"))
        };
        let settings = Settings {
            max_context,
            max_running: capacity.slots,
            queue_bytes: budget.queue_bytes(&settings),
            snapshot_bytes: budget.plan.bytes.snapshots,
            state_format: args.state_format,
            speculation: args.draft.speculation(),
            files: Some(Arc::new(files)),
            ..settings
        };
        Ok(Started {
            engine: Engine::start_reloadable(model, Box::new(reload), settings),
            memory_limit: budget.limit.bytes,
            device,
        })
    }
}
