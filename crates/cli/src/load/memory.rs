//! Measures what the memory plan needs to know, and puts its outcome into words.

use anyhow::{Result, anyhow};
use riffle_engine::{Costs, MemoryPlan, MemoryRequest, Placement, Settings, Shape, Shortfall, StateFormat};
use riffle_model::{Capacity, MemoryEstimate};
use riffle_ops::{Candidate, PAGE_TOKENS};

use super::{EngineArgs, Plan, STEP_ROWS};
use crate::args::values::{MAX_CONTEXT, Size};
use crate::machine::{self, Limit};

/// Code that has not run yet, the HTTP server's buffers, the tokenizer's memo, the default disk cache's index
/// and the allocator's slack.
const PROCESS_GROWTH: usize = 40 << 20;
/// A GPU driver's pipelines and command buffers, beyond those of the start-up check.
const DRIVER_GROWTH: usize = 256 << 20;
const THREAD_STACK: usize = 256 << 10;
/// For each token of the context: the tokenizer at work on two prompts.
const TOKENIZING: usize = 384;
/// For each token of the context and each place in the queue: the prompt as text and as tokens.
const QUEUED_TOKEN: usize = 24;
/// With no `--queue-size`, the queue gets the memory of this many places, however many requests share it.
const QUEUE_PLACES: usize = 32;
/// The part of `PROCESS_GROWTH` that is for the queue.
const LEAST_QUEUE: usize = 16 << 20;
/// For each token of the vocabulary and each lane: a sampler that keeps them all.
const SAMPLING: usize = 20;
/// And for each row of logits.
const CANDIDATE: usize = size_of::<Candidate>();
/// A page's entries in the prefix tree and the pool.
const PAGE_RECORD: usize = 512;
/// A file's entries in the disk cache's index and in a listing of its folder.
const DISK_RECORD: usize = 256;
/// The process's own size differs a little from one start to the next, and advice should hold for the next.
const JITTER: usize = 4 << 20;

pub struct Budget {
    pub limit: Limit,
    pub plan: MemoryPlan,
    wishes: MemoryRequest,
}

impl Budget {
    pub fn plan(model: &Plan, args: &EngineArgs, settings: &Settings) -> Result<Self> {
        Self::within(
            model.allowance.map_or_else(|| args.limit(), |allowance| allowance.limit),
            model,
            args,
            settings,
        )
    }

    pub fn within(limit: Limit, model: &Plan, args: &EngineArgs, settings: &Settings) -> Result<Self> {
        let speculative_rows = if args.draft.speculation().ngrams { Shape::SPECULATIVE_ROWS } else { 0 };
        let wishes = MemoryRequest {
            limit: limit.bytes,
            limit_is_auto: args.max_memory.0.is_none(),
            context: args.max_context.0.unwrap_or(model.spec.context().min(MAX_CONTEXT)),
            context_is_auto: args.max_context.0.is_none(),
            shape: Shape { lanes: settings.max_running, rows: STEP_ROWS, speculative_rows },
            has_disk: settings.disk.is_some(),
            repack: model.repackable(),
            device: model.hardware.room(),
        };
        let costs = costs(model, args, settings)?;
        let solve = |costs| MemoryPlan::new(wishes, costs, |shape, repacked| demand(model, shape, repacked));
        match solve(costs)? {
            Ok(plan) => Ok(Self { limit, plan, wishes }),
            Err(shortfall) => {
                let cautious = solve(Costs { process: costs.process + JITTER, ..costs })?.err();
                Err(refusal(&model.name, &wishes, limit, cautious.unwrap_or(shortfall)))
            }
        }
    }

    /// Whether there will still be a plan when the process has grown a little.
    pub fn has_slack(&self, model: &Plan, args: &EngineArgs, settings: &Settings) -> bool {
        model.has_inherited_extras() || Self::within(self.limit.less(JITTER), model, args, settings).is_ok()
    }

    /// The memory for requests that wait. A `--queue-size` has been planned for in full.
    pub fn queue_bytes(&self, settings: &Settings) -> usize {
        let waiting = queue_places(settings).saturating_sub(self.plan.shape.lanes);
        match settings.queue_size {
            usize::MAX => LEAST_QUEUE + waiting * QUEUED_TOKEN * self.plan.context,
            _ => usize::MAX,
        }
    }

    pub fn capacity(&self) -> Capacity {
        self.plan.shape.capacity(self.plan.pages)
    }

    /// Names the one that has less to spare.
    fn tighter_limit(&self) -> String {
        let (bytes, device) = (self.plan.bytes, self.wishes.device.limit);
        let is_gpu = bytes.device > 0 && device - bytes.device < self.limit.bytes - bytes.peak;
        if is_gpu {
            format!("the GPU's {} and its largest buffer", Size(device))
        } else {
            self.limit.to_string()
        }
    }

    pub fn log(&self) {
        let Self {
            limit,
            plan: MemoryPlan { context, shape, pages, bytes, cache_is_cut, placement, .. },
            wishes,
        } = *self;
        let [peak, weights, working, process, keys, snapshots] =
            [bytes.peak, bytes.weights, bytes.working, bytes.process, bytes.pages, bytes.snapshots].map(Size);
        tracing::info!(
            "Memory: at most {peak} of {limit}: weights {weights}, working {working}, process {process}, \
             keys and values {keys}, snapshots {snapshots}"
        );
        if bytes.device > 0 {
            let shared = match wishes.device.dedicated {
                0 => ", which is part of the above".into(),
                own if own < bytes.device => {
                    format!("; all beyond its own {} is part of the above", Size(own))
                }
                _ => String::new(),
            };
            tracing::info!("GPU memory: {} of {}{shared}", Size(bytes.device), Size(wishes.device.limit));
        }
        let limit = self.tighter_limit();
        let (Shape { lanes, rows, speculative_rows }, tokens) = (shape, pages * PAGE_TOKENS);
        tracing::info!(
            "Capacity: context {context}, concurrent requests {lanes}, step rows {rows}, cached tokens {tokens}"
        );

        let sizes = [
            ("the context", wishes.context, context),
            ("concurrent requests", wishes.shape.lanes, lanes),
            ("step rows", wishes.shape.rows, rows),
            ("verified rows", wishes.shape.speculative_rows, speculative_rows),
        ];
        let cuts = sizes.iter().filter(|(_, wished, got)| got < wished);
        let cuts = cuts.map(|(what, wished, got)| format!("{what} from {wished} to {got}"));
        let cuts: Vec<_> = cuts.chain(cache_is_cut.then(|| "the cache".into())).collect();
        match cuts.len() {
            0 => {}
            1 if cache_is_cut => tracing::info!("To fit {limit}, shrank the cache"),
            _ => tracing::warn!("to fit {limit}, shrank {}", cuts.join(", ")),
        }
        let (mapped, all) = (Size(bytes.mapped), Size(bytes.weights + bytes.mapped));
        match placement {
            Placement::Whole => {}
            Placement::Mapped => tracing::warn!(
                "to fit {limit}, left {mapped} of {weights} of weights in the file, where they are slower to use"
            ),
            Placement::Paged => tracing::warn!(
                "{all} of weights and a context of {context} do not fit in {limit}; {mapped} stay in the \
                 file, outside the plan, and are read from the disk as they are needed. It will be slow"
            ),
        }
        let available = machine::memory();
        if bytes.peak > available.bytes {
            tracing::warn!("the plan is beyond {available}; the system may swap, or end the process");
        }
    }
}

fn demand(model: &Plan, shape: Shape, repacked: usize) -> Result<MemoryEstimate> {
    let demand =
        model.hardware.estimate(&model.spec.repacking(repacked), shape.capacity(0), model.kv_format)?;
    let sampling = (shape.lanes * SAMPLING + shape.capacity(0).outputs * CANDIDATE) * model.spec.vocabulary();
    let embeddings = model.spec.vision().map_or(0, riffle_engine::encoder_cache_bytes);
    Ok(MemoryEstimate { working: demand.working + sampling + embeddings, ..demand })
}

fn queue_places(settings: &Settings) -> usize {
    if settings.queue_size == usize::MAX {
        QUEUE_PLACES.max(settings.max_running)
    } else {
        settings.queue_size
    }
}

fn costs(model: &Plan, args: &EngineArgs, settings: &Settings) -> Result<Costs> {
    let (page, state_bytes) = model.hardware.export_bytes(&model.spec, model.kv_format)?;
    let state_len = state_bytes / size_of::<f32>();
    let driver = if model.hardware.gpu().is_some() { DRIVER_GROWTH } else { 0 };
    let disk_bytes = settings.disk.as_ref().map_or(0, |disk| disk.stats().limit as usize);
    // Without a disk cache that was asked for there is room for the default one, which opens after the plan is made.
    let disk = if disk_bytes > 0 {
        disk_bytes / page.max(32 << 10) * DISK_RECORD
    } else {
        model.staging_bytes(args)?
    };
    let media = model
        .spec
        .vision()
        .map_or(0, |tower| riffle_chat::most_bytes(tower.max_tokens * tower.token_edge.pow(2)));
    let threads = model.hardware.cpu().threads * THREAD_STACK;
    let resident = model.allowance.map_or_else(machine::resident, |allowance| allowance.resident);
    Ok(Costs {
        process: resident + PROCESS_GROWTH + driver + threads + disk + media,
        context_token: Costs::CACHED_TOKEN + TOKENIZING + queue_places(settings) * QUEUED_TOKEN,
        page: page + PAGE_RECORD,
        snapshot: args.state_format.bytes(state_len),
        conversion: if args.state_format == StateFormat::Fp32 {
            0
        } else {
            StateFormat::Fp32.bytes(state_len)
        },
    })
}

fn refusal(name: &str, wishes: &MemoryRequest, limit: Limit, shortfall: Shortfall) -> anyhow::Error {
    let Some(least_limit) = shortfall.least_limit else {
        let advice = match shortfall.longest_context.filter(|_| !wishes.context_is_auto) {
            Some(longest) => format!("the largest context that does is --max-context {longest}"),
            None => "keep more of it on the CPU with --n-gpu-layers, or use --device cpu".into(),
        };
        return anyhow!("{name} does not fit in the GPU's {}; {advice}", Size(wishes.device.limit));
    };
    let more = format!("--max-memory {}M", least_limit.div_ceil(1 << 20));
    match shortfall.longest_context {
        Some(longest) if !wishes.context_is_auto => anyhow!(
            "--max-context {} does not fit in {limit}; the largest that does is --max-context {longest}, \
             or it takes {more}",
            wishes.context
        ),
        _ if wishes.context_is_auto => anyhow!("{name} does not fit in {limit}; it takes at least {more}"),
        _ => anyhow!("{name} does not fit in {limit}; with --max-context {} it takes {more}", wishes.context),
    }
}
