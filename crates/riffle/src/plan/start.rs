//! Carries out a plan: loads the weights, and starts an engine on them.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Error, Result};
use riffle_engine::{Engine, ModelFiles, Settings};

use super::{Budget, DiskCache, LoadPlan, Planner, vision};
use crate::sharing::Baseline;
use crate::{Llm, ModelInfo, machine};

impl LoadPlan {
    pub(crate) fn start(self) -> Result<Llm> {
        let baseline =
            Baseline::new(self.resolved().clone(), &self.planner, &self.budget, self.planner.resident);
        let Self { planner, budget, cache, chat } = self;
        let mut chat = chat.expect("an inspection's plan is never loaded");
        let (projector, worker) = (planner.projector.clone(), planner.options.vision.worker.clone());
        let info = ModelInfo {
            name: planner.name.clone(),
            max_context: budget.plan.context,
            uses_gpu: planner.hardware.uses_gpu(),
            file_bytes: planner.file_bytes,
            planned_bytes: budget.plan.bytes.peak,
            memory_limit: budget.limit.bytes,
        };
        let engine = planner.start_engine(&budget, &cache)?;
        vision::enable(&mut chat, &engine, projector.as_deref(), worker)?;
        cache.log();
        Ok(Llm { chat, engine: Arc::new(engine), info, baseline })
    }
}

impl Planner {
    fn start_engine(mut self, budget: &Budget, cache: &DiskCache) -> Result<Engine> {
        let settings = self.engine_settings(budget, cache)?;
        self.hardware.log();
        budget.log();
        self.log_draft();
        if let Some(factor) = self.spec.yarn_factor().filter(|_| budget.plan.context <= self.spec.context()) {
            tracing::info!("Scaling positions by {factor:.2} with YaRN, as the model's keys ask");
        }

        let capacity = budget.capacity();
        let (began, repacked) = (Instant::now(), budget.plan.repacked);
        let model = self.load_weights(capacity, repacked);
        // Checked first, since a changed file would explain any other error.
        self.files.check().map_err(Error::msg)?;
        let model = model.map_err(|error| self.blame(error))?;
        tracing::info!("Loaded {} in {:.1?}", self.describe(), began.elapsed());
        let reload = move || {
            machine::trim_heap();
            let recovered = self.hardware.recover(&self.spec, self.options.kv_format);
            recovered
                .and_then(|()| self.load_weights(capacity, repacked))
                .map_err(|error| format!("{error:#}"))
        };
        Ok(Engine::start_reloadable(model, Box::new(reload), settings))
    }

    fn engine_settings(&self, budget: &Budget, cache: &DiskCache) -> Result<Settings> {
        let scheduler = &self.options.scheduler;
        Ok(Settings {
            max_context: budget.plan.context,
            max_running: budget.capacity().slots,
            queue_size: scheduler.queue_size.unwrap_or(usize::MAX),
            queue_bytes: budget.queue_bytes(scheduler),
            request_timeout: scheduler.request_timeout,
            decode_share: scheduler.decode_share,
            snapshot_bytes: budget.plan.bytes.snapshots,
            staging_bytes: cache.is_default.then(|| self.staging_bytes()).transpose()?,
            state_format: self.options.state_format,
            idle_release: scheduler.idle_release,
            disk: cache.disk.clone(),
            files: Some(Arc::new(self.files.clone())),
            speculation: self.options.draft.speculation(),
        })
    }
}
