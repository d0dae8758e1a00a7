//! `riffle inspect`: what a model is and whether it can be served here, from its headers.

mod census;
mod digests;
mod report;
mod text;
mod variants;

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Result, ensure};
use riffle_engine::Settings;
use riffle_hub::Catalog;

use crate::load::{ChatArgs, Check, EngineArgs, LoadArgs, VisionArgs};
use crate::serve::DEFAULT_LANES;
use report::Report;

#[derive(clap::Args)]
pub struct Args {
    /// A file, a folder, or OWNER/REPO[:VARIANT] on the Hugging Face Hub
    model: String,
    /// Hash the files that are on disk, and give the Hub's digests for the rest
    #[arg(long)]
    sha256: bool,
    /// Write the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    vision: VisionArgs,
    #[command(flatten)]
    chat: ChatArgs,
}

pub fn inspect(args: Args) -> Result<()> {
    let report = examine(&args).unwrap_or_else(|error| Report {
        model: args.model.clone(),
        reasons: vec![format!("{error:#}")],
        ..Report::default()
    });
    let text = if args.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() };
    let written = io::stdout().write_all(text.as_bytes());
    // The verdict comes first: a reader that has had enough must not turn it into a success.
    let more = match report.reasons.len() {
        0 | 1 => String::new(),
        count => format!(" (the first of {count} reasons)"),
    };
    ensure!(report.servable, "{} cannot be served: {}{more}", report.model, report.reasons[0]);
    Ok(written?)
}

fn examine(args: &Args) -> Result<Report> {
    let chat = args.chat.settings()?;
    let settings = Settings { max_running: DEFAULT_LANES, ..Settings::default() };
    let check = Check { load: &args.load, engine: &args.engine, chat: &chat, settings: &settings };
    let catalog = Arc::new(Catalog::open(&args.model, &args.load.hub())?);
    let preview = catalog.preview()?;
    let findings = check.run(&catalog, &preview.model, Some(&args.vision))?;

    let mut report = Report::new(&preview, &findings);
    report.variants = variants::judge(&check, &catalog, findings)?;
    report.largest_that_fits =
        report.variants.iter().find(|variant| variant.context.is_some()).map(|variant| variant.name.clone());
    if args.sha256 {
        digests::add(&mut report, &preview.files);
    }
    report.commit = catalog.commit().map(String::from);
    (report.on_disk, report.fetched_bytes) = (catalog.is_on_disk(), catalog.fetched_bytes());
    report.servable = report.reasons.is_empty();
    Ok(report)
}
