//! One request from arrival to its last event.

mod answers;
mod images;
mod lookahead;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use riffle_ops::{LogitsRequest, Place, Step};

use super::admission::Standing;
use crate::cache::Lease;
use crate::engine::Farewell;
use crate::residence::contain;
use crate::sampling::{Sampler, ban, labels};
use crate::speculation::{Guesser, Guesses};
use crate::{Constraint, Event, Failure, Finish, Progress, Request, RequestHandle, Stats};
pub use answers::Books;
pub use images::{Images, Placed};

pub type Sink = Box<dyn FnMut(Event) + Send>;

pub struct Sequence {
    pub(super) lease: Lease,
    pub(super) images: Images,
    pub(super) standing: Standing,
    pub(super) ending: Option<Ending>,
    pub(super) guesser: Guesser,
    /// Those that have rows in the step being planned or run.
    pub(super) guesses: Guesses,
    /// How many of the lease's latest tokens are guesses, while it looks ahead.
    supposed: usize,
    drafted: usize,
    accepted: usize,
    prompt_len: usize,
    /// The most tokens that prompt and reply may have together.
    pub(super) limit: usize,
    sampler: Sampler,
    constraint: Option<Box<dyn Constraint>>,
    labels: Vec<u32>,
    vocabulary: usize,
    stop_tokens: Vec<u32>,
    deadline: Option<Duration>,
    /// When it first ran.
    started: Option<Duration>,
    /// The last progress sent, so that computing tokens again after a suspension goes unseen.
    reported: Option<Progress>,
    sink: Sink,
    farewell: Arc<OnceLock<Farewell>>,
}

pub(super) enum Ending {
    Finished(Finish),
    /// Its client has ended it, as at a stop string.
    Satisfied,
    Cancelled,
    Interrupted(Failure),
    /// Its pages and slot cannot be trusted.
    Broken(Failure),
}

impl Sequence {
    pub fn new(
        request: Request,
        sink: Sink,
        vocabulary: usize,
        context: usize,
        now: Duration,
    ) -> (Self, RequestHandle) {
        let prompt_len = request.prompt.len();
        let limit = prompt_len.saturating_add(request.max_tokens).min(context);
        let salt = request.cache.then_some(&request.cache_salt[..]);
        let images = Images::new(request.images, salt);
        let starts = images.from(0).iter().map(|placed| (placed.image.at, placed.key)).collect();
        let farewell = Arc::new(OnceLock::new());
        let ticket = RequestHandle { farewell: Arc::clone(&farewell) };
        let sequence = Self {
            sampler: Sampler::new(request.sampling, request.logprobs, &request.prompt, vocabulary),
            constraint: request.constraint,
            labels: request.labels,
            vocabulary,
            lease: Lease::new(request.prompt, starts, request.cache_breakpoints, salt),
            images,
            standing: Standing { priority: request.priority, ..Standing::default() },
            ending: None,
            guesser: Guesser::default(),
            guesses: Guesses::default(),
            supposed: 0,
            drafted: 0,
            accepted: 0,
            prompt_len,
            limit,
            stop_tokens: request.stop_tokens,
            deadline: request.timeout.and_then(|timeout| now.checked_add(timeout)),
            started: None,
            reported: None,
            sink,
            farewell,
        };
        (sequence, ticket)
    }

    /// The tokens that the model has yet to see: the rest of a prompt, or the latest of a reply.
    pub(super) fn pending(&self) -> &[u32] {
        &self.lease.tokens()[self.lease.computed()..]
    }

    pub(super) fn is_decoding(&self) -> bool {
        self.pending().len() == 1 && self.lease.tokens().len() > self.prompt_len
    }

    pub(super) fn has_room(&self) -> bool {
        self.lease.tokens().len() < self.limit
    }

    /// Notices a cancellation or a timeout, and says whether it has an ending.
    pub(super) fn check_over(&mut self, now: Duration) -> bool {
        match self.farewell.get() {
            Some(Farewell::Satisfied) => self.end(Ending::Satisfied),
            Some(Farewell::Cancelled) => self.end(Ending::Cancelled),
            None if self.deadline.is_some_and(|deadline| now >= deadline) => {
                self.end(Ending::Interrupted(Failure::TimedOut));
            }
            None => {}
        }
        self.ending.is_some()
    }

    /// Adds its next rows to a step.
    pub(super) fn push(&self, step: &mut Step, tokens: &[u32], slot: u32, speculative: bool, outputs: usize) {
        let (first, past) = (step.tokens().len(), self.lease.computed());
        step.push(
            tokens,
            Place { past, pages: self.lease.pages(), slot: slot as usize, speculative },
            outputs,
        );
        for (position, index) in step.positions_mut()[first..].iter_mut().zip(past..) {
            *position = self.images.position(index);
        }
    }

    /// Reserves all that it can grow to, so that decoding does not allocate.
    pub(super) fn start(&mut self, now: Duration, uses_ngrams: bool) {
        self.lease.reserve(self.limit);
        self.sampler.reserve(self.limit.min(self.vocabulary));
        self.started.get_or_insert(now);
        if uses_ngrams && self.limit > self.prompt_len + 2 {
            self.guesser.index(self.lease.tokens(), self.limit);
        }
    }

    /// Tells its client and `stats` where it starts from, unless it is resuming after a suspension.
    pub(super) fn announce(&mut self, from_disk: bool, stats: &mut Stats) {
        if self.reported.is_some() {
            return;
        }
        let cached = self.lease.computed();
        stats.prompt_tokens += self.prompt_len as u64;
        stats.cached_tokens += cached as u64;
        stats.hits += u64::from(cached > 0);
        stats.disk_hits += u64::from(from_disk);
        self.report(Progress { cached, processed: cached, elapsed: Duration::ZERO });
    }

    pub(super) fn ask(&mut self, query: &mut LogitsRequest) -> Result<(), Failure> {
        query.mask.clear();
        if self.labels.is_empty() {
            self.sampler.ask(query);
            self.with_constraint(|constraint| constraint.mask(&mut query.mask))?;
            if self.constraint.as_ref().is_some_and(|constraint| !constraint.may_stop()) {
                let known = self.stop_tokens.iter().filter(|&&token| (token as usize) < self.vocabulary);
                known.for_each(|&token| ban(token, query));
            }
        } else {
            labels::ask(&self.labels, query);
        }
        if !query.mask.is_empty() {
            query.mask.resize(self.vocabulary.div_ceil(32), 0);
        }
        Ok(())
    }

    /// The first ending stands.
    pub(super) fn end(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
    }

    pub(super) fn say_goodbye(mut self) {
        match self.ending.take() {
            Some(Ending::Finished(finish)) => self.send(Event::Finished(finish)),
            Some(Ending::Interrupted(failure) | Ending::Broken(failure)) => self.send(Event::Failed(failure)),
            Some(Ending::Satisfied | Ending::Cancelled) | None => {}
        }
    }

    /// Sends its last event, which is `failure` unless it had already ended.
    pub fn abandon(mut self, failure: &Failure) {
        self.end(Ending::Interrupted(failure.clone()));
        self.say_goodbye();
    }

    fn report(&mut self, progress: Progress) {
        self.reported = Some(progress);
        self.send(Event::Progress(progress));
    }

    fn send(&mut self, event: Event) {
        let outcome = contain(|| {
            (self.sink)(event);
            Ok(())
        });
        if let Err(cause) = outcome {
            self.end(Ending::Interrupted(Failure::Engine(cause)));
        }
    }

    fn with_constraint(
        &mut self,
        work: impl FnOnce(&mut dyn Constraint) -> Result<(), String>,
    ) -> Result<(), Failure> {
        let Some(constraint) = &mut self.constraint else { return Ok(()) };
        contain(|| Ok(work(constraint.as_mut()))).map_err(Failure::Engine)?.map_err(Failure::Constraint)
    }
}
