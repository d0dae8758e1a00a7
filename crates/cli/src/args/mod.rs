//! The command line. Each subcommand declares its own flags; this adds what they have in common.

mod foreign;
pub mod values;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::{bench, inspect, launch, library, quantize, run, serve, verify};

/// Runs large language models on this machine.
#[derive(Parser)]
#[command(name = "riffle", version, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// off, error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info", display_order = 1000)]
    pub log_level: LevelFilter,
    /// The flags that were given and mean nothing here.
    #[arg(skip)]
    pub ignored: Vec<String>,
    /// What a launcher passes on.
    #[arg(skip)]
    pub for_agent: Vec<OsString>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve a model, or a library of them, over HTTP
    Serve(Box<serve::Args>),
    /// Chat with a model in the terminal
    Run(run::Args),
    /// Download a model into the Hugging Face cache
    Pull(library::PullArgs),
    /// List the models on this machine
    List(library::ListArgs),
    /// Delete a model
    Rm(library::RemoveArgs),
    /// Say what a model is and whether it can be served here, without downloading it
    Inspect(inspect::Args),
    /// Measure a model's speed
    Bench(bench::Args),
    /// Copy a GGUF file with its float matrices in another type
    Quantize(quantize::Args),
    /// Compare two GGUF files
    Verify(verify::Args),
    /// List the CPU and the GPUs that a model can run on
    Devices,
    #[command(flatten)]
    Launch(launch::Launcher),
}

impl Cli {
    /// Exits with code 2 if the arguments are wrong.
    pub fn read() -> Self {
        let command = under_its_name(Self::command())
            .mut_args(with_variable)
            .mut_subcommands(|subcommand| subcommand.mut_args(with_variable))
            .mut_subcommand("serve", |serve| serve.args(foreign::ignored_flags()));
        let (words, for_agent) = launch::split(env::args_os().collect());
        let matches = command.get_matches_from(foreign::respell(words.into_iter()));
        let cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let ignored = matches.subcommand_matches("serve").map(foreign::given).unwrap_or_default();
        Self { ignored, for_agent, ..cli }
    }
}

/// oMLX looks for a program named `splash`, and goes by the first version that it prints.
fn under_its_name(command: clap::Command) -> clap::Command {
    let program = PathBuf::from(env::args_os().next().unwrap_or_default());
    if program.file_stem().is_none_or(|name| name != "splash") {
        return command;
    }
    command.display_name("Splash").version(concat!(
        "1.4.0 interface (riffle ",
        env!("CARGO_PKG_VERSION"),
        ")"
    ))
}

/// The value of a flag's variable, for a command that does not have the flag.
pub fn setting(flag: &str) -> Option<String> {
    env::var(variable(flag)?).ok()
}

fn with_variable(arg: Arg) -> Arg {
    match arg.get_long().and_then(variable) {
        // The help must not show a key.
        Some(name) => arg.env(name).hide_env_values(true),
        None => arg,
    }
}

/// `--some-flag` falls back on `RIFFLE_SOME_FLAG`, then `SPLASH_SOME_FLAG`. Empty is as good as unset.
fn variable(flag: &str) -> Option<String> {
    let names =
        ["RIFFLE", "SPLASH"].map(|prefix| format!("{prefix}_{}", flag.to_uppercase().replace('-', "_")));
    names.into_iter().find(|name| env::var_os(name).is_some_and(|value| !value.is_empty()))
}
