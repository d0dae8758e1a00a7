//! `riffle perplexity`: how well a model predicts a text, alone or against a reference.

mod report;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use riffle::perplexity::Evaluation;
use riffle::{DeviceChoice, KvFormat, LoadOptions, MAX_CONTEXT};

use crate::args::values::{self, Auto};
use crate::flags::{LoadArgs, hardware};
use crate::progress::Progress;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// A file, a folder, or OWNER/REPO[:VARIANT] on the Hugging Face Hub
    model: String,
    /// A file of text, or - for standard input
    text: PathBuf,
    /// Also compare its predictions with those of this model, which is run as it is stored
    #[arg(long, value_name = "MODEL")]
    against: Option<String>,
    /// The reference's KV format; without --against, the reference is the same model [default: --kv-format]
    #[arg(long, value_name = "FORMAT", value_parser = values::kv_format())]
    against_kv_format: Option<KvFormat>,
    /// Where the reference runs; without --against, the reference is the same model [default: --device]
    #[arg(long, value_name = "DEVICE", value_parser = hardware::device())]
    against_device: Option<DeviceChoice>,
    /// Tokens in each window of the text; auto is what the model was trained for, or what fits
    #[arg(long, short = 'c', visible_alias = "ctx-size", value_name = "TOKENS", default_value = "auto")]
    #[arg(value_parser = values::auto_or(values::tokens(2..=MAX_CONTEXT)))]
    max_context: Auto,
    /// Read only this many windows [default: all]
    #[arg(long, value_name = "N", value_parser = values::count(1..=1 << 30))]
    max_windows: Option<usize>,
    /// The most memory for both models to occupy; auto is what the machine or its container can spare
    #[arg(long, value_name = "SIZE", default_value = "auto", value_parser = values::auto_or(values::bytes))]
    max_memory: Auto,
    /// Write the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    load: LoadArgs,
}

impl Args {
    fn read_text(&self) -> Result<String> {
        if self.text.as_os_str() == "-" {
            return text::all_input();
        }
        File::open(&self.text)
            .and_then(text::read)
            .with_context(|| format!("cannot read {}", self.text.display()))
    }

    /// The reference's name and options, if any flag asks for one.
    fn reference(&self, model: &LoadOptions) -> Option<(&str, LoadOptions)> {
        let mut options = model.clone();
        options.kv_format = self.against_kv_format.unwrap_or(model.kv_format);
        options.hardware.device = self.against_device.unwrap_or(model.hardware.device);
        if let Some(name) = &self.against {
            // These two say which weights MODEL has.
            (options.quantize, options.hub.revision) = (None, None);
            return Some((name, options));
        }
        (self.against_kv_format.is_some() || self.against_device.is_some()).then_some((&self.model, options))
    }
}

pub fn perplexity(args: Args) -> Result<()> {
    riffle::process::survive_truncation();
    let options =
        LoadOptions { max_context: args.max_context.0, max_memory: args.max_memory.0, ..args.load.options() };
    let reference = args.reference(&options);
    let reference = reference.as_ref().map(|(name, options)| (*name, options));
    let mut evaluation = Evaluation::new(&args.read_text()?, (&args.model, &options), reference)?;
    evaluation.limit_windows(args.max_windows.unwrap_or(usize::MAX));

    let progress = Progress::new(evaluation.predictions() as u64, "{pos}/{len} tokens");
    let found = evaluation.run(move |tokens| progress.advance(tokens))?;
    let output = if args.json { format!("{:#}\n", report::json(&found)) } else { report::table(&found) };
    Ok(io::stdout().write_all(output.as_bytes())?)
}
