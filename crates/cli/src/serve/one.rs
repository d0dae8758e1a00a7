//! Loads the model of `serve --model`: before the server answers, and again whenever its files have changed.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use riffle::{Llm, LoadOptions};
use riffle_server::hosted::Shared;
use riffle_server::library::{Only, OnlyModel};

use super::{Args, served};

pub fn load(model: &str, args: Args, shared: &Arc<Shared>) -> Result<Only> {
    if let Some(folder) = &args.model_dir {
        // Or else a mistyped `models/qwen` would be looked for on the Hub.
        ensure!(Path::new(folder).is_dir(), "--model-dir {folder} is not a folder");
    }
    // With --model-dir, the model is in that folder and --model is only its name.
    let (place, name) =
        args.model_dir.as_deref().map_or((model, None), |folder| (folder, Some(model.into())));
    let options = LoadOptions { name, chat: args.chat.settings()?, ..args.load_options() };
    let llm = Llm::load(place, &options)?;
    let (baseline, first) = (llm.baseline(), named(llm, &args));
    let reload =
        move || Llm::reload(&baseline, &options).map(|llm| named(llm, &args)).map_err(super::one_line);
    Ok(Only::new(shared, first).reloading(reload))
}

fn named(llm: Llm, args: &Args) -> OnlyModel {
    let (size_bytes, planned_bytes) = (llm.info().file_bytes, llm.info().planned_bytes as u64);
    let mut served = served(llm);
    (served.name, served.aliases) = args.names(served.name);
    OnlyModel { served, size_bytes, planned_bytes }
}
