//! `riffle inspect`: what a model is and whether it can be served here, from its headers.

mod census;
mod digests;
mod report;
mod text;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use riffle::LoadOptions;
use riffle::inspect::Inspector;

use crate::flags::{ChatArgs, EngineArgs, LoadArgs, VisionArgs};
use report::{Report, Variant};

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
    let (chat, vision) = (args.chat.settings()?, args.vision.options());
    let inspector =
        Inspector::open(&args.model, &LoadOptions { chat, vision, ..args.engine.options(&args.load) })?;
    let (catalog, preview, inspection) = (inspector.catalog(), inspector.preview(), inspector.inspect()?);

    let mut report = Report::new(preview, &inspection);
    report.variants = inspector.variants(inspection)?.into_iter().map(Variant::from).collect();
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
