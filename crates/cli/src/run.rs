//! `riffle run`: a chat in the terminal. Only the replies go to standard output.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, bail};
use riffle_chat::{Chat, Conversation, Ending, Generation, Message, Role, Summary, Update};
use riffle_engine::{Engine, Settings};

use crate::args::values;
use crate::load::{EngineArgs, LoadArgs, Plan};

#[derive(clap::Args)]
pub struct Args {
    /// A file, a folder, or OWNER/REPO[:VARIANT] on the Hugging Face Hub
    model: String,
    /// Answer this and exit; - is all of standard input. Without it, each line of input is a turn
    prompt: Option<String>,
    /// A system message
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// 0 is greedy [default: the model's]
    #[arg(long, value_parser = values::number(0f32..=2.0))]
    temperature: Option<f32>,
    /// Makes the replies repeatable
    #[arg(long)]
    seed: Option<u64>,
    /// The longest reply
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens(1..=values::MAX_CONTEXT))]
    max_tokens: Option<usize>,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

struct Session<'a> {
    args: &'a Args,
    chat: Chat,
    engine: Engine,
    /// The turns that have been answered.
    history: Vec<Message>,
}

pub fn run(args: Args) -> Result<()> {
    let plan = Plan::new(&args.model, &args.load)?;
    let chat = plan.chat()?;
    // A model that cannot chat should say so before its weights load.
    chat.prompt(&Conversation::new(vec![Message::new(Role::User, "Hello")]))?;
    // A turn may arrive before the engine has let go of the last.
    let engine =
        plan.start(&args.engine, Settings { max_running: 1, queue_size: 2, ..Settings::default() })?.engine;
    let mut session = Session { args: &args, chat, engine, history: Vec::new() };
    match args.prompt.as_deref() {
        Some("-") => session.answer(&io::read_to_string(io::stdin()).context("cannot read standard input")?),
        Some(prompt) => session.answer(prompt),
        None => session.converse(io::stdin().is_terminal()),
    }
}

impl Session<'_> {
    fn converse(&mut self, is_interactive: bool) -> Result<()> {
        if is_interactive {
            eprintln!("/clear starts over; /exit or Ctrl-D leaves.");
        }
        loop {
            if is_interactive {
                eprint!("\n> ");
            }
            let Some(line) = io::stdin().lines().next() else { return Ok(()) };
            match line.context("cannot read standard input")?.trim() {
                "" => {}
                "/exit" => return Ok(()),
                "/clear" => self.history.clear(),
                text => match self.answer(text) {
                    // A person can clear a full context or ask otherwise; a pipe cannot.
                    Err(error) if is_interactive && !error.is::<io::Error>() => eprintln!("error: {error:#}"),
                    outcome => outcome?,
                },
            }
        }
    }

    fn answer(&mut self, text: &str) -> Result<()> {
        let question = Message::new(Role::User, text);
        let mut reply = String::new();
        let mut write = |text: &str| {
            reply.push_str(text);
            io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
        };
        for update in self.chat.generate(&self.engine, self.generation(&question)?)? {
            match update {
                Update::Progress(_) => {}
                Update::Piece(piece) => write(&piece.text)?,
                Update::Failed(failure) => bail!(failure),
                Update::Finished(summary) => {
                    write(&summary.tail)?;
                    writeln!(io::stdout())?;
                    log(&summary);
                }
            }
        }
        self.history.extend([question, Message::new(Role::Assistant, reply)]);
        Ok(())
    }

    fn generation(&self, question: &Message) -> Result<Generation> {
        let Args { system, temperature, seed, max_tokens, .. } = self.args;
        let system = system.iter().map(|text| Message::new(Role::System, text));
        let messages = system.chain(self.history.iter().chain([question]).cloned()).collect();
        let mut generation = self.chat.generation(self.chat.prompt(&Conversation::new(messages))?);
        generation.max_tokens = max_tokens.unwrap_or(generation.max_tokens);
        generation.sampling.temperature = temperature.unwrap_or(generation.sampling.temperature);
        generation.sampling.seed = seed.unwrap_or(generation.sampling.seed);
        Ok(generation)
    }
}

fn log(Summary { ending, timings, .. }: &Summary) {
    tracing::info!(
        "prompt {} tokens at {:.1} tok/s, reply {} tokens at {:.1} tok/s{}",
        timings.prompt_tokens,
        timings.prefill_rate(),
        timings.reply_tokens,
        timings.decode_rate(),
        if *ending == Ending::Length { ", cut off at its limit" } else { "" },
    );
}
