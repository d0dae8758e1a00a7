//! Tries a client's grammar in a child process first. Some schemas take llguidance minutes or
//! gigabytes to compile, and only a process can be stopped part-way.

use std::io::{self, BufRead, Write};
use std::process::{self, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use cpu_time::ProcessTime;
use llguidance::toktrie::ApproximateTokEnv;
use riffle_media::{Permit, Worker};

use super::compiler::{compile, factory_for};
use super::grammar::Grammar;
use super::refusal;
use crate::PromptError;

/// Processor time, so that a busy machine refuses nothing. A longer grammar gets more, up to the most.
const TIME_TO_START: Duration = Duration::from_secs(1);
const TIME_A_BYTE: Duration = Duration::from_micros(10);
const MOST_TIME: Duration = Duration::from_secs(10);
const MOST_BYTES: usize = 512 << 20;
const POLL: Duration = Duration::from_millis(5);

/// The child's last line on standard error: a refusal's field and problem, or nothing.
type Verdict = Option<(String, String)>;

pub fn screen(worker: &Worker, grammar: &Grammar, permit: &Permit) -> Result<(), PromptError> {
    let failed = |error: io::Error| {
        PromptError::Internal(format!("the process that tries grammars cannot be started: {error}"))
    };
    let mut command = worker.command();
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().map_err(failed)?;
    let (mut input, errors) = child.stdin.take().zip(child.stderr.take()).expect("both are piped");
    let line = serde_json::to_string(grammar).expect("it holds only strings and numbers");
    let (sender, answer) = mpsc::channel();
    let said = thread::scope(|scope| {
        // `input` stays open to the end, since the child takes its closing for the server's death.
        scope.spawn(move || sender.send(writeln!(input, "{line}").and_then(|()| io::read_to_string(errors))));
        let said = loop {
            match answer.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) if permit.check().is_ok() => {}
                said => break said.ok().and_then(Result::ok),
            }
        };
        drop(child.kill().and_then(|()| child.wait()));
        said
    });
    permit.check()?;
    match said.and_then(|said| serde_json::from_str::<Verdict>(said.lines().last()?).ok()) {
        Some(None) => Ok(()),
        Some(Some((field, problem))) => Err(refusal(field, problem)),
        None => Err(refusal(&grammar.field, "cannot be compiled: it crashed the compiler")),
    }
}

/// The child's side: reads one grammar from standard input, and ends the process with its verdict.
pub fn work() -> ExitCode {
    let line = io::stdin().lock().lines().next().and_then(Result::ok);
    let Some(grammar) = line.and_then(|line| serde_json::from_str::<Grammar>(&line).ok()) else {
        return ExitCode::FAILURE;
    };
    thread::spawn(|| {
        drop(io::stdin().lines().next());
        process::exit(1)
    });
    let time = (TIME_TO_START + TIME_A_BYTE * grammar.source.len() as u32).min(MOST_TIME);
    let field = grammar.field.clone();
    thread::spawn(move || {
        conclude(Some((field, format!("is too costly to compile: it takes more than {}", watch(time)))))
    });
    // Single bytes stand in for the vocabulary, whose share of the work llguidance bounds itself.
    let Ok(factory) = factory_for(&ApproximateTokEnv::single_byte_env()) else { return ExitCode::FAILURE };
    match compile(&factory, &grammar, true) {
        Ok(_) => conclude(None),
        Err(PromptError::Invalid { field, problem }) => conclude(Some((field, problem))),
        Err(_) => ExitCode::FAILURE,
    }
}

/// Returns the limit that the process has passed, once it has.
fn watch(time: Duration) -> String {
    let start = ProcessTime::now();
    loop {
        thread::sleep(POLL);
        if start.elapsed() > time {
            return format!("{:.1} s", time.as_secs_f64());
        }
        if memory_stats::memory_stats().is_some_and(|stats| stats.physical_mem > MOST_BYTES) {
            return format!("{} MiB of memory", MOST_BYTES >> 20);
        }
    }
}

fn conclude(verdict: Verdict) -> ! {
    // The lock is kept, so that a second verdict cannot follow.
    let mut errors = io::stderr().lock();
    drop(writeln!(errors, "\n{}", serde_json::json!(verdict)));
    process::exit(0)
}
