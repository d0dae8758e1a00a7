//! The steps from a plan to a served model, in two halves, so that a library can make room between them.

use std::sync::Arc;

use anyhow::Result;
use riffle_chat::{Chat, ChatSettings};
use riffle_engine::Settings;
use riffle_server::Served;

use super::Args;
use crate::load::{self, Budget, DiskCache, EngineArgs, Plan, Started};

/// Everything is decided, and no weight is loaded.
pub struct Prepared {
    pub plan: Plan,
    pub budget: Budget,
    pub settings: Settings,
    chat: Chat,
    cache: DiskCache,
}

impl Prepared {
    /// `engine` and `settings` stand in for those of `args`.
    pub fn new(
        mut plan: Plan,
        args: &Args,
        engine: &EngineArgs,
        chat: ChatSettings,
        settings: Settings,
    ) -> Result<Self> {
        let chat = plan.chat(chat)?;
        plan.choose_tower(&args.vision, &chat, engine, &settings)?;
        plan.arrange(engine, &settings)?;
        let cache = DiskCache::open(&args.disk, &plan, engine.state_format);
        let settings = Settings { disk: cache.disk.clone().filter(|_| !cache.is_default), ..settings };
        let budget = plan.budget(engine, &settings)?;
        Ok(Self { plan, budget, settings, chat, cache })
    }

    pub fn start(self, engine: &EngineArgs) -> Result<Served> {
        let Self { plan, budget, mut settings, mut chat, cache } = self;
        if cache.is_default {
            (settings.disk, settings.staging_bytes) = (cache.disk.clone(), Some(plan.staging_bytes(engine)?));
        }
        let (name, projector) = (plan.name.clone(), plan.projector.clone());
        let Started { engine, memory_limit, device } = plan.start_within(&budget, engine, settings)?;
        load::connect(&mut chat, &engine, projector.as_deref())?;
        cache.log();
        let (engine, memory_limit) = (Arc::new(engine), memory_limit as u64);
        Ok(Served { name, aliases: Vec::new(), chat, engine, device: device.into(), memory_limit })
    }
}
