//! One request from arrival to its last event: its tokens, and how many of them the model has seen.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use riffle_ops::{Candidates, PAGE_TOKENS, Place, Query};

use super::pool::Pool;
use crate::sampling::Sampler;
use crate::{Event, Failure, Finish, Progress, Request, Ticket, Token};

pub type Sink = Box<dyn FnMut(Event) + Send>;

pub struct Sequence {
    /// The prompt, then the reply so far.
    tokens: Vec<u32>,
    prompt_len: usize,
    /// The most that `tokens` may grow to.
    limit: usize,
    /// The tokens that are in its pages and its slot.
    computed: usize,
    pages: Vec<u32>,
    sampler: Sampler,
    stop_tokens: Vec<u32>,
    /// When it first ran.
    started: Option<Duration>,
    /// The furthest progress sent, so that computing tokens again after a suspension goes unseen.
    reported: usize,
    sink: Sink,
    cancelled: Arc<AtomicBool>,
    has_ended: bool,
}

impl Sequence {
    /// Reserves all that it can grow to, so that decoding does not allocate.
    pub fn new(request: Request, sink: Sink, vocabulary: usize, max_context: usize) -> (Self, Ticket) {
        let Request { prompt: mut tokens, max_tokens, sampling, stop_tokens, logprobs, .. } = request;
        let prompt_len = tokens.len();
        let limit = prompt_len.saturating_add(max_tokens).min(max_context);
        tokens.reserve_exact(limit - prompt_len);
        let cancelled = Arc::new(AtomicBool::new(false));
        let ticket = Ticket { cancelled: Arc::clone(&cancelled) };
        let sequence = Self {
            sampler: Sampler::new(sampling, logprobs, &tokens, limit, vocabulary),
            tokens,
            prompt_len,
            limit,
            computed: 0,
            pages: Vec::with_capacity(limit.div_ceil(PAGE_TOKENS)),
            stop_tokens,
            started: None,
            reported: 0,
            sink,
            cancelled,
            has_ended: false,
        };
        (sequence, ticket)
    }

    /// The tokens that the model has yet to see: the rest of a prompt, or the latest of a reply.
    pub fn pending(&self) -> &[u32] {
        &self.tokens[self.computed..]
    }

    pub fn has_room(&self) -> bool {
        self.tokens.len() < self.limit
    }

    pub fn is_over(&self) -> bool {
        self.has_ended || self.cancelled.load(Ordering::Relaxed)
    }

    pub fn place(&self, slot: u32) -> Place<'_> {
        Place { past: self.computed, pages: &self.pages, slot: slot as usize, tentative: false }
    }

    /// Takes the pages that its pending tokens need. If there are too few it takes none.
    pub(super) fn claim_pages(&mut self, pool: &mut Pool) -> bool {
        let missing = self.tokens.len().div_ceil(PAGE_TOKENS) - self.pages.len();
        pool.take_many(missing).map(|pages| self.pages.extend(pages)).is_some()
    }

    /// Every token becomes pending again.
    pub(super) fn release_pages(&mut self, pool: &mut Pool) {
        pool.put_back(self.pages.drain(..));
        self.computed = 0;
    }

    pub fn start(&mut self, now: Duration) {
        if self.started.is_none() {
            self.started = Some(now);
            (self.sink)(Event::Progress(Progress::default()));
        }
    }

    pub fn ask(&self, query: &mut Query) {
        self.sampler.ask(query);
    }

    /// Takes the result of a step that computed `rows` of its pending tokens.
    pub fn advance(&mut self, rows: usize, answers: &mut [Candidates], now: Duration) {
        let elapsed = now - self.started.unwrap_or(now);
        self.computed += rows;
        let processed = self.computed.min(self.prompt_len);
        if processed > self.reported {
            self.reported = processed;
            (self.sink)(Event::Progress(Progress { cached: 0, processed, elapsed }));
        }
        match answers {
            [answer, ..] => self.sample(answer, elapsed),
            // It asked for no tokens.
            [] if self.pending().is_empty() => self.end(Event::Finished(Finish::Length)),
            [] => {}
        }
    }

    pub fn fail(&mut self, failure: Failure) {
        self.end(Event::Failed(failure));
    }

    fn sample(&mut self, answer: &mut Candidates, elapsed: Duration) {
        let Some((id, logprobs)) = self.sampler.choose(answer, self.tokens.len()) else {
            return self.fail(Failure::NoCandidate);
        };
        self.tokens.push(id);
        self.sampler.count_latest(&self.tokens);
        (self.sink)(Event::Token(Token { id, logprobs, elapsed }));
        if self.stop_tokens.contains(&id) {
            self.end(Event::Finished(Finish::StopToken));
        } else if !self.has_room() {
            self.end(Event::Finished(Finish::Length));
        }
    }

    fn end(&mut self, event: Event) {
        self.has_ended = true;
        (self.sink)(event);
    }
}
