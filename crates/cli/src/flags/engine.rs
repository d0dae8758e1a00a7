//! The flags for the context, the memory limit and speculative decoding.

use riffle::{DraftMode, DraftOptions, LoadOptions, MAX_CONTEXT, StateFormat};

use super::LoadArgs;
use crate::args::values::{self, Auto};

const DRAFT_MODES: [(&str, DraftMode); 5] = [
    ("auto", DraftMode::Auto),
    ("off none", DraftMode::Off),
    ("ngram", DraftMode::Ngram),
    ("mtp", DraftMode::Mtp),
    ("dflash", DraftMode::Dflash),
];

#[derive(clap::Args)]
#[command(next_help_heading = "Generating")]
pub struct EngineArgs {
    /// Tokens in a prompt and its reply together; auto is what the model was trained for, or what fits. More turns on YaRN
    #[arg(long, short = 'c', visible_alias = "ctx-size", value_name = "TOKENS", default_value = "auto")]
    #[arg(value_parser = values::auto_or(values::tokens(2..=MAX_CONTEXT)))]
    max_context: Auto,
    /// The most memory to occupy; auto is what the machine or its container can spare
    #[arg(long, value_name = "SIZE", default_value = "auto", value_parser = values::auto_or(values::bytes))]
    max_memory: Auto,
    /// How the cache stores recurrent state; bf16 is half the size, but not exact
    #[arg(long, value_name = "FORMAT", default_value = "fp32", value_parser = values::state_format())]
    state_format: StateFormat,
    /// Speculative decoding; auto takes the published draft, else the MTP layer, else n-grams alone
    #[arg(long, default_value = "auto", value_parser = values::choice(DRAFT_MODES))]
    draft: DraftMode,
    /// The draft to try first: a file, a folder, or OWNER/REPO[:VARIANT]
    #[arg(long, visible_alias = "model-draft", value_name = "MODEL")]
    draft_model: Option<String>,
    /// How many drafted tokens to check; auto is as many as pay for themselves
    #[arg(long = "verify-rows", value_name = "WHICH", default_value = "auto", action = clap::ArgAction::Set)]
    #[arg(value_parser = values::choice([("auto", false), ("all", true)]))]
    verify_all: bool,
}

impl EngineArgs {
    pub fn options(&self, load: &LoadArgs) -> LoadOptions {
        LoadOptions {
            max_context: self.max_context.0,
            max_memory: self.max_memory.0,
            state_format: self.state_format,
            draft: DraftOptions {
                mode: self.draft,
                model: self.draft_model.clone(),
                verify_all: self.verify_all,
            },
            ..load.options()
        }
    }
}

/// Reads a value of `--draft` from a model's own settings.
pub fn draft_mode(name: &str) -> anyhow::Result<DraftMode> {
    let found = DRAFT_MODES.into_iter().find(|(names, _)| values::is_one_of(name, names));
    found.map(|(_, mode)| mode).ok_or_else(|| anyhow::anyhow!("invalid variant: {name}"))
}
