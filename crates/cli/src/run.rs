//! `riffle run`: a chat in the terminal. Only the answers go to standard output; thinking goes beside the log.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail};
use riffle_chat::{Answer, Chat, Conversation, Ending, Generation, Message, Role, Summary, Update};
use riffle_engine::{Engine, Settings};

use crate::args::values;
use crate::load::{ChatArgs, EngineArgs, LoadArgs};
use crate::screen::Screen;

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
    #[command(flatten)]
    chat: ChatArgs,
}

struct Session<'a> {
    args: &'a Args,
    chat: Chat,
    engine: Engine,
    /// The turns that have been answered.
    history: Vec<Message>,
}

pub fn run(args: Args) -> Result<()> {
    let chat_settings = args.chat.settings()?;
    let (chat, engine) = args.load.start(&args.model, |mut plan| {
        let chat = plan.chat(chat_settings.clone())?;
        // A model that cannot chat should say so before its weights load.
        chat.prompt(&Conversation::new(vec![Message::new(Role::User, "Hello")]))?;
        // A turn may arrive before the engine has let go of the last.
        let settings = Settings { max_running: 1, queue_size: 2, ..Settings::default() };
        plan.arrange(&args.engine, &settings)?;
        Ok((chat, plan.start(&args.engine, settings)?.engine))
    })?;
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
        let (mut answer, mut screen) = (Answer::default(), Screen::standard());
        for update in self.chat.generate(&self.engine, self.generation(&question)?)? {
            let deltas = match &update {
                Update::Progress(_) => continue,
                Update::Piece(piece) => &piece.deltas,
                Update::Finished(summary) => &summary.deltas,
                Update::Failed(failure) => bail!("{failure}"),
            };
            for delta in deltas {
                answer.push(delta);
                screen.show(delta)?;
            }
            if let Update::Finished(summary) = &update {
                screen.finish()?;
                log(summary);
            }
        }
        self.history.extend([question, answer.into_message()]);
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
