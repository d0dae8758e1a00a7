//! Turns the engine's events into text. Every route and the terminal chat read replies this way.

mod delta;
mod stop;
mod update;
mod utf8;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use riffle_engine::{Engine, Event, Failure, Finish, Priority, Refusal, Request, Sampling, Ticket, Token};

use crate::{Chat, Prompt, Tokenizer};
pub use delta::{Answer, Delta};
use stop::StopStrings;
pub use update::{Ending, Piece, Summary, Timings, Update};
use utf8::Utf8Decoder;

/// One reply to produce. [`Chat::generation`] fills it with the model's defaults.
#[derive(Clone, Debug)]
pub struct Generation {
    pub prompt: Prompt,
    /// Clamped to the room that the prompt leaves in the context.
    pub max_tokens: usize,
    pub sampling: Sampling,
    /// The reply ends just before the first of these to appear in it.
    pub stop_strings: Vec<String>,
    /// Bans the stop tokens.
    pub ignore_eos: bool,
    /// Report each token's log-probability, with this many of the likeliest alternatives.
    pub logprobs: Option<usize>,
    /// If false, it neither reads nor writes the prefix cache.
    pub cache: bool,
    pub priority: Priority,
    /// Counted from submission, so time in the queue is included.
    pub timeout: Option<Duration>,
}

/// A generation under way. Dropping it cancels the request.
pub struct Reply {
    /// `None` once the reply has ended.
    ticket: Option<Ticket>,
    tokenizer: Arc<Tokenizer>,
    stop_tokens: Vec<u32>,
    stop_strings: StopStrings,
    decoder: Utf8Decoder,
    timings: Timings,
}

impl Chat {
    /// Submits a generation. `sink` runs on the engine's thread, and should only forward each
    /// event to whoever calls [`Reply::read`].
    pub fn start(
        &self,
        engine: &Engine,
        generation: Generation,
        sink: impl FnMut(Event) + Send + 'static,
    ) -> Result<Reply, Refusal> {
        let Generation { prompt, max_tokens, mut sampling, stop_strings, ignore_eos, .. } = generation;
        let mut stop_tokens = self.stop_tokens.clone();
        if ignore_eos {
            let possible = stop_tokens.drain(..).filter(|&id| (id as usize) < engine.vocabulary());
            sampling.logit_bias.extend(possible.map(|id| (id, f32::NEG_INFINITY)));
        }
        // A control token has no text in the reply for a stop string to match.
        stop_tokens.extend(stop_strings.iter().filter_map(|text| self.tokenizer.control_token(text)));

        let timings = Timings { prompt_tokens: prompt.tokens.len(), ..Timings::default() };
        let request = Request {
            sampling,
            stop_tokens: stop_tokens.clone(),
            logprobs: generation.logprobs,
            marks: prompt.marks,
            cache: generation.cache,
            cache_salt: prompt.cache_salt,
            priority: generation.priority,
            timeout: generation.timeout,
            ..Request::new(prompt.tokens, max_tokens)
        };
        Ok(Reply {
            ticket: Some(engine.submit(request, sink)?),
            tokenizer: Arc::clone(&self.tokenizer),
            stop_tokens,
            stop_strings: StopStrings::new(stop_strings),
            decoder: Utf8Decoder::default(),
            timings,
        })
    }

    /// Submits a generation and blocks for each update. Dropping the iterator cancels the request.
    pub fn generate(
        &self,
        engine: &Engine,
        generation: Generation,
    ) -> Result<impl Iterator<Item = Update> + use<>, Refusal> {
        let (sender, events) = mpsc::channel();
        let mut reply = self.start(engine, generation, move |event| drop(sender.send(event)))?;
        Ok(std::iter::from_fn(move || (!reply.has_ended()).then(|| reply.read(events.recv().ok()))).flatten())
    }
}

impl Reply {
    pub fn has_ended(&self) -> bool {
        self.ticket.is_none()
    }

    /// The tokens and times so far.
    pub fn timings(&self) -> Timings {
        self.timings
    }

    /// Takes the next event, or `None` if the engine dropped the sink.
    pub fn read(&mut self, event: Option<Event>) -> Vec<Update> {
        if self.has_ended() {
            return Vec::new();
        }
        match event {
            Some(Event::Progress(progress)) => {
                self.timings.cached_tokens = progress.cached;
                self.timings.prefill = progress.elapsed;
                vec![Update::Progress(progress)]
            }
            Some(Event::Logits(_)) => Vec::new(),
            Some(Event::Token(token)) => self.token(token),
            Some(Event::Finished(Finish::StopToken)) => vec![self.finish(Ending::StopToken)],
            Some(Event::Finished(Finish::Length)) => vec![self.finish(Ending::Length)],
            Some(Event::Failed(failure)) => vec![self.fail(failure)],
            None => vec![self.fail(Failure::Engine("it stopped before the reply ended".into()))],
        }
    }

    fn token(&mut self, Token { id, logprobs, elapsed }: Token) -> Vec<Update> {
        self.count_token(elapsed);
        let is_stop_token = self.stop_tokens.contains(&id);
        let is_silent = is_stop_token || self.tokenizer.is_control(id);
        let bytes = if is_silent { &[] } else { self.tokenizer.bytes(id) };
        let (text, stop) = self.stop_strings.push(&self.decoder.push(bytes));

        let deltas = content(&text);
        let mut updates = vec![Update::Piece(Piece { token: id, deltas, text, logprobs, is_stop_token })];
        if let Some(stop) = stop {
            updates.push(self.end(Ending::StopString(stop), String::new()));
        }
        updates
    }

    fn count_token(&mut self, elapsed: Duration) {
        if self.timings.reply_tokens == 0 {
            self.timings.prefill = elapsed;
        }
        self.timings.reply_tokens += 1;
        self.timings.decode = elapsed.saturating_sub(self.timings.prefill);
    }

    fn finish(&mut self, ending: Ending) -> Update {
        let tail = self.stop_strings.release() + &self.decoder.finish();
        self.end(ending, tail)
    }

    fn end(&mut self, ending: Ending, tail: String) -> Update {
        self.ticket = None;
        let (deltas, timings) = (content(&tail), self.timings);
        Update::Finished(Summary {
            deltas,
            tail,
            ending,
            ended_on_calls: false,
            reasoning_tokens: 0,
            timings,
        })
    }

    fn fail(&mut self, failure: Failure) -> Update {
        self.ticket = None;
        Update::Failed(failure)
    }
}

fn content(text: &str) -> Vec<Delta> {
    if text.is_empty() { Vec::new() } else { vec![Delta::Content(text.into())] }
}
