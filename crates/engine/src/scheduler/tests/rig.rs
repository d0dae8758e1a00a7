//! Does the worker's job, and audits the cache after every step.

use std::sync::mpsc;
use std::time::Duration;

use riffle_model::{Capacity, Model};
use riffle_ops::PAGE_TOKENS;

use crate::cache::memory_store::MemoryStore;
use crate::cache::{Cache, Store, World};
use crate::dice::Dice;
use crate::scheduler::{Batch, Scheduler, Sequence};
use crate::testing::{FakeModel, chaotic_logits};
use crate::{Event, Request, Settings, Ticket};

pub const VOCABULARY: usize = 40;

#[derive(Clone)]
pub struct Plan {
    pub rows: usize,
    pub pages: usize,
    pub slots: usize,
    pub state_len: usize,
    /// Besides the disk's staging. The rest of the settings are the defaults.
    pub snapshots: usize,
    pub store: Option<MemoryStore>,
    pub row_time: Duration,
}

impl Default for Plan {
    fn default() -> Self {
        let row_time = Duration::from_micros(100);
        Self { rows: 512, pages: 1024, slots: 4, state_len: 4, snapshots: 64, store: None, row_time }
    }
}

pub struct Rig {
    pub scheduler: Scheduler,
    pub now: Duration,
    plan: Plan,
    model: Box<dyn Model>,
    batch: Batch,
}

pub struct Client {
    pub ticket: Option<Ticket>,
    pub events: mpsc::Receiver<Event>,
}

/// Each span's first token index and length.
pub type Spans = Vec<(usize, usize)>;

#[derive(Debug)]
pub struct Served {
    pub cached: usize,
    /// The prompt and the reply.
    pub tokens: Vec<u32>,
}

impl Plan {
    pub fn start(&self) -> Rig {
        let model = self.model();
        let store = self.store.clone().map(|store| Box::new(store) as Box<dyn Store>);
        let staging = if store.is_some() { 2 * model.page_bytes().max(4 * self.state_len) } else { 0 };
        let settings =
            Settings { snapshot_bytes: self.snapshots * 4 * self.state_len + staging, ..Settings::default() };
        Rig {
            scheduler: Scheduler::new(model.as_ref(), &settings, store),
            now: Duration::ZERO,
            plan: self.clone(),
            batch: Batch::new(model.capacity()),
            model,
        }
    }

    fn model(&self) -> Box<dyn Model> {
        let Self { rows, pages, slots, .. } = *self;
        let capacity = Capacity { rows, outputs: slots, pages, slots, tape_rows: 0 };
        Box::new(FakeModel::new(VOCABULARY, capacity, chaotic_logits).with_state_len(self.state_len))
    }
}

impl Rig {
    pub fn submit(&mut self, request: Request) -> Client {
        let (sender, events) = mpsc::channel();
        let sink = Box::new(move |event| sender.send(event).unwrap());
        let (sequence, ticket) =
            Sequence::new(request, sink, VOCABULARY, self.plan.pages * PAGE_TOKENS, self.now);
        self.scheduler.enqueue(sequence);
        Client { ticket: Some(ticket), events }
    }

    pub fn step(&mut self) -> Spans {
        self.scheduler.plan(&mut self.batch, &mut World { model: self.model.as_mut(), now: self.now });
        if !self.batch.is_empty() {
            self.batch.run(self.model.as_mut()).unwrap();
            // A few rows cost as much as one.
            let took = self.plan.row_time * self.batch.rows().max(8) as u32;
            self.now += took;
            self.scheduler.apply(
                &mut self.batch,
                took,
                &mut World { model: self.model.as_mut(), now: self.now },
            );
        }
        self.scheduler.say_goodbyes();
        let leases: Vec<_> = self.scheduler.running.iter().map(|running| &running.sequence.lease).collect();
        self.scheduler.cache.audit(&leases);
        self.batch.step.spans().iter().map(|span| (span.past, span.rows.len())).collect()
    }

    pub fn finish(&mut self) -> Vec<Spans> {
        let mut steps = Vec::new();
        while !self.scheduler.is_idle() {
            assert!(steps.len() < 100_000, "a request never ends");
            steps.push(self.step());
        }
        assert!(self.scheduler.stats().pages_running == 0 && self.scheduler.slots.is_all_free());
        steps.retain(|spans| !spans.is_empty());
        steps
    }

    /// Runs a request to its end.
    pub fn serve(&mut self, request: Request) -> Served {
        let mut tokens = request.prompt.clone();
        let client = self.submit(request);
        self.finish();
        let events: Vec<_> = client.events.try_iter().collect();
        let [Event::Progress(first), .., Event::Finished(_)] = &events[..] else { panic!("{events:?}") };
        for event in &events {
            if let Event::Token(token) = event {
                tokens.push(token.id);
            }
        }
        Served { cached: first.cached, tokens }
    }

    pub fn cached(&mut self, prompt: &[u32]) -> usize {
        self.serve(Request::new(prompt.to_vec(), 1)).cached
    }

    pub fn with_cache(&mut self, work: impl FnOnce(&mut Cache, &mut World)) {
        work(&mut self.scheduler.cache, &mut World { model: self.model.as_mut(), now: self.now });
    }

    pub fn flush(&mut self) {
        self.with_cache(|cache, world| cache.flush(Duration::MAX, world));
    }

    pub fn replace_model(&mut self) {
        self.with_cache(Cache::park);
        self.model = self.plan.model();
        self.scheduler.cache.unpark(self.model.as_mut());
    }
}

/// Texts with different seeds, all below the vocabulary's size, differ from their first token.
pub fn text(seed: usize, len: usize) -> Vec<u32> {
    let mut tokens = Dice::new(seed as u64).tokens(len, VOCABULARY);
    tokens[0] = (seed % VOCABULARY) as u32;
    tokens
}

pub fn join(head: &[u32], tail: &[u32]) -> Vec<u32> {
    [head, tail].concat()
}

pub fn marked(prompt: Vec<u32>, marks: &[usize], max_tokens: usize) -> Request {
    Request { marks: marks.to_vec(), ..Request::new(prompt, max_tokens) }
}
