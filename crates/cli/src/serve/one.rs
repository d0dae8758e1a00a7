//! Loads the model of `serve --model`, before the server answers.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use riffle_engine::Disk;
use riffle_server::Served;
use riffle_server::hosted::{Hosted, Shared};
use riffle_server::library::Only;

use super::{Args, Prepared};
use crate::load::Check;

pub fn load(model: &str, args: &Args, shared: &Arc<Shared>) -> Result<(Only, Option<Disk>)> {
    if let Some(folder) = &args.model_dir {
        // Or else a mistyped `models/qwen` would be looked for on the Hub.
        ensure!(Path::new(folder).is_dir(), "--model-dir {folder} is not a folder");
    }
    // Before a download, which a mistyped file should not have to wait for.
    let chat = args.chat.settings()?;
    let (place, settings) = (args.model_dir.as_deref().unwrap_or(model), &args.engine_settings());
    Check { load: &args.load, engine: &args.engine, chat: &chat, settings }.before_download(place)?;
    args.load.start(place, |mut plan| {
        if args.model_dir.is_some() {
            model.clone_into(&mut plan.name);
        }
        let size_bytes = plan.file_bytes();
        let prepared = Prepared::new(plan, args, &args.engine, chat.clone(), settings.clone())?;
        let planned_bytes = prepared.budget.plan.bytes.peak as u64;
        let (mut served, disk) = prepared.start(&args.engine)?;
        (served.name, served.aliases) = args.names(served.name);
        Ok((hosting(shared, served, size_bytes, planned_bytes), disk))
    })
}

pub fn hosting(shared: &Arc<Shared>, served: Served, size_bytes: u64, planned_bytes: u64) -> Only {
    let (id, aliases, limit_bytes) = (served.name.clone(), served.aliases.clone(), served.memory_limit);
    Only { id, aliases, hosted: Hosted::new(shared, served), size_bytes, planned_bytes, limit_bytes }
}
