//! Loads the model of `serve --model`: before the server answers, and again whenever its files have changed.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use riffle_chat::ChatSettings;
use riffle_server::hosted::Shared;
use riffle_server::library::{Only, OnlyModel};

use super::{Args, Prepared};
use crate::load::{Baseline, Check, Plan};
use crate::machine;

pub fn load(model: &str, args: Args, shared: &Arc<Shared>) -> Result<Only> {
    if let Some(folder) = &args.model_dir {
        // Or else a mistyped `models/qwen` would be looked for on the Hub.
        ensure!(Path::new(folder).is_dir(), "--model-dir {folder} is not a folder");
    }
    // Before a download, which a mistyped file should not have to wait for.
    let chat = args.chat.settings()?;
    let (place, settings) = (args.model_dir.as_deref().unwrap_or(model), &args.engine_settings());
    Check { load: &args.load, engine: &args.engine, chat: &chat, settings }.before_download(place)?;
    let found = Cell::new(None);
    let (first, baseline) = args.load.start(place, |plan| {
        found.set(plan.resolved().cloned());
        start(plan, &args, &chat)
    })?;
    let found = found.take().expect("a plan that starts has its files");
    let reload = move || {
        machine::trim_heap();
        let outcome = args.load.start_found(&found, |mut plan| {
            plan.inherit(baseline);
            start(plan, &args, &chat)
        });
        outcome.map(|(model, _)| model).map_err(|error| format!("{error:#}"))
    };
    Ok(Only::new(shared, first).reloading(reload))
}

fn start(mut plan: Plan, args: &Args, chat: &ChatSettings) -> Result<(OnlyModel, Baseline)> {
    if let Some(name) = args.model.as_ref().filter(|_| args.model_dir.is_some()) {
        name.clone_into(&mut plan.name);
    }
    let size_bytes = plan.file_bytes();
    let prepared = Prepared::new(plan, args, &args.engine, chat.clone(), args.engine_settings())?;
    let (planned_bytes, baseline) =
        (prepared.budget.plan.bytes.peak as u64, prepared.plan.baseline(&prepared.budget));
    let mut served = prepared.start(&args.engine)?;
    (served.name, served.aliases) = args.names(served.name);
    Ok((OnlyModel { served, size_bytes, planned_bytes }, baseline))
}
