//! The `riffle` command. `args` reads the command line, `load` turns a model's name into something
//! that runs, and each subcommand has a module.

mod args;
mod bench;
mod completions;
mod devices;
mod doctor;
mod external;
mod inspect;
mod launch;
mod library;
mod load;
mod machine;
mod quantize;
mod run;
mod screen;
mod serve;
mod text;
mod verify;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use args::{Cli, Command};

/// `EX_UNAVAILABLE`, which tells a supervisor that starting again may help.
const ENGINE_GAVE_UP: u8 = 69;
/// The command that runs templates and schemas in a process of its own.
const SANDBOX: &str = "sandbox-worker";

fn main() -> ExitCode {
    let command = std::env::args_os().nth(1);
    // The sandbox reuses its large blocks for every job, and would spend half its time on page faults.
    if command.as_ref().is_some_and(|word| word == SANDBOX) {
        return riffle_chat::sandbox_worker();
    }
    machine::return_large_blocks();
    match command {
        Some(word) if word == load::MEDIA_WORKER => return riffle_chat::media_worker(),
        Some(word) if word == external::WATCHDOG => return external::watchdog(),
        _ => {}
    }
    // SAFETY: no thread has been started yet.
    unsafe { args::variables::trim() };
    let cli = Cli::read();
    // If there is no such path, the first template says that its process cannot be started.
    riffle_chat::use_sandbox(riffle_chat::Worker::new(load::executable().unwrap_or_default(), [SANDBOX]));
    // With nobody reading standard error, reporting a lost line there would panic.
    let log = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    log.with_max_level(cli.log_level).with_target(false).init();
    let outcome = match cli.command {
        Command::Serve(args) => serve::serve(*args, &cli.ignored),
        Command::Run(args) => run::run(args),
        Command::Pull(args) => library::pull(args),
        Command::List(args) => library::list(args),
        Command::Rm(args) => library::remove(args),
        Command::Inspect(args) => inspect::inspect(args),
        Command::Bench(args) => bench::bench(args),
        Command::Quantize(args) => quantize::quantize(args),
        Command::Verify(args) => verify::verify(args),
        Command::Devices => devices::list(),
        Command::Doctor(args) => doctor::doctor(args),
        Command::Completions(args) => completions::print(args),
        Command::Launch(launcher) => launch::launch(launcher, cli.for_agent),
    };
    outcome.map_or_else(|error| report(&error), |()| ExitCode::SUCCESS)
}

fn report(error: &anyhow::Error) -> ExitCode {
    // Whoever read the output, such as `head`, has had enough.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    // A file can put anything in a message, but the report is always one line.
    let message = format!("{error:#}").replace(char::is_control, " ");
    drop(writeln!(io::stderr(), "error: {message}"));
    if error.is::<serve::EngineGaveUp>() { ExitCode::from(ENGINE_GAVE_UP) } else { ExitCode::FAILURE }
}
