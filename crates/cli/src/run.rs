//! `riffle run`: a chat in the terminal. Only the answers go to standard output; thinking goes beside the log.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail};
use riffle_chat::{Answer, Chat, Conversation, Ending, Generation, Message, Role, Summary, Update};
use riffle_engine::{Engine, Settings};

use crate::args::values;
use crate::load::{ChatArgs, Check, EngineArgs, LoadArgs};
use crate::screen::Screen;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// A file, a folder, or OWNER/REPO[:VARIANT] on the Hugging Face Hub
    model: String,
    /// Answer this, after any piped text, and exit; - is that text alone. Without it, each line of input is a turn
    prompt: Option<String>,
    /// A system message
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// 0 is greedy [default: the model's]
    #[arg(long, visible_alias = "temp", value_parser = values::number(0f32..=2.0))]
    temperature: Option<f32>,
    /// Makes the replies repeatable; -1 is a random one
    #[arg(long, value_parser = values::number(i128::from(i64::MIN)..=i128::from(u64::MAX)))]
    seed: Option<i128>,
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

fn load(args: &Args) -> Result<(Chat, Engine)> {
    let chat_settings = args.chat.settings()?;
    // A turn may arrive before the engine has let go of the last.
    let settings = Settings { max_running: 1, queue_size: 2, ..Settings::default() };
    Check { load: &args.load, engine: &args.engine, chat: &chat_settings, settings: &settings }
        .before_download(&args.model)?;
    args.load.start(&args.model, |mut plan| {
        let chat = plan.chat(chat_settings.clone())?;
        // A model that cannot chat should say so before its weights load.
        chat.prompt(&Conversation::new(vec![Message::new(Role::User, "Hello")]))?;
        plan.arrange(&args.engine, &settings)?;
        Ok((chat, plan.start(&args.engine, settings.clone())?.engine))
    })
}

pub fn run(args: Args) -> Result<()> {
    riffle_formats::survive_truncation();
    let (chat, engine) = load(&args)?;
    let mut session = Session { args: &args, chat, engine, history: Vec::new() };
    let is_interactive = io::stdin().is_terminal();
    match args.prompt.as_deref() {
        Some("-") => session.answer(&all_input()?),
        Some(prompt) if is_interactive => session.answer(prompt),
        Some(prompt) => match all_input()?.trim_end() {
            "" => session.answer(prompt),
            piped => session.answer(&format!("{piped}\n\n{prompt}")),
        },
        None => session.converse(is_interactive),
    }
}

fn all_input() -> Result<String> {
    // A caller that never closes the pipe would otherwise wait with no clue.
    tracing::info!("Reading standard input to its end");
    text::read(io::stdin()).context("cannot read standard input")
}

impl Session<'_> {
    fn converse(&mut self, is_interactive: bool) -> Result<()> {
        if is_interactive {
            eprintln!("/clear starts over; /exit or Ctrl-D leaves.");
        }
        let mut lines = text::lines(io::stdin().lock());
        loop {
            if is_interactive {
                eprint!("\n> ");
            }
            let Some(line) = lines.next() else { return Ok(()) };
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
        if let Some(Err(change)) = self.engine.files().map(|files| files.check()) {
            tracing::warn!("{change}; loading the model again");
            self.engine.shut_down();
            (self.chat, self.engine) = load(self.args)?;
        }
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
        // As in a request, any other negative seed wraps round.
        generation.sampling.seed =
            seed.filter(|&seed| seed != -1).map_or(generation.sampling.seed, |seed| seed as u64);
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
