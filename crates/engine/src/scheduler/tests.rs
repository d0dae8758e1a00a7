//! The scheduler's choices, one step at a time, on a clock that ticks a second a step.

use std::sync::mpsc;

use riffle_model::Model;
use riffle_ops::PAGE_TOKENS;

use super::*;
use crate::testing::{FakeModel, chaotic_logits};
use crate::{Event, Finish, Progress, Request, Ticket};

pub const VOCABULARY: usize = 40;

pub struct Rig {
    pub scheduler: Scheduler,
    model: Box<dyn Model>,
    batch: Batch,
    now: Duration,
}

pub struct Client {
    pub ticket: Option<Ticket>,
    pub events: mpsc::Receiver<Event>,
}

impl Rig {
    pub fn new(rows: usize, pages: usize, slots: usize) -> Self {
        let capacity = Capacity { rows, outputs: slots, pages, slots, tape_rows: 0 };
        Self {
            scheduler: Scheduler::new(capacity, usize::MAX),
            model: Box::new(FakeModel::new(VOCABULARY, capacity, chaotic_logits)),
            batch: Batch::new(capacity),
            now: Duration::ZERO,
        }
    }

    pub fn submit(&mut self, request: Request) -> Client {
        let (sender, events) = mpsc::channel();
        let sink = Box::new(move |event| sender.send(event).unwrap());
        let context = self.model.capacity().pages * PAGE_TOKENS;
        let (sequence, ticket) = Sequence::new(request, sink, VOCABULARY, context);
        self.scheduler.enqueue(sequence);
        Client { ticket: Some(ticket), events }
    }

    /// Returns each span's first token index and length.
    pub fn step(&mut self) -> Vec<(usize, usize)> {
        self.scheduler.plan(&mut self.batch, self.now);
        assert_eq!(self.batch.is_empty(), self.scheduler.is_idle(), "requests wait and nothing runs");
        if !self.batch.is_empty() {
            self.batch.run(self.model.as_mut()).unwrap();
            self.now += Duration::from_secs(1);
            self.scheduler.apply(&mut self.batch, self.now);
        }
        self.batch.step.spans().iter().map(|span| (span.past, span.rows.len())).collect()
    }

    pub fn finish(&mut self) -> Vec<Vec<(usize, usize)>> {
        let steps = std::iter::repeat_with(|| self.step()).take_while(|spans| !spans.is_empty());
        let steps = steps.take(100_000).collect();
        assert!(self.scheduler.is_idle(), "a request never ends");
        assert!(self.scheduler.pages.is_all_free() && self.scheduler.slots.is_all_free());
        steps
    }
}

fn request(prompt: usize, max_tokens: usize) -> Request {
    Request::new((0..prompt as u32).map(|index| index % 7).collect(), max_tokens)
}

#[test]
fn replies_share_a_step_and_prompts_take_the_rows_left() {
    let mut rig = Rig::new(16, 8, 3);
    let _clients = [rig.submit(request(4, 4)), rig.submit(request(30, 2)), rig.submit(request(20, 1))];
    let expected = [
        vec![(0, 4), (0, 12)],
        vec![(4, 1), (12, 15)],
        vec![(5, 1), (27, 3), (0, 12)],
        vec![(6, 1), (30, 1), (12, 8)],
    ];
    assert_eq!(rig.finish(), expected);
}

#[test]
fn a_request_waits_for_a_slot_and_its_times_count_from_its_start() {
    let mut rig = Rig::new(8, 8, 1);
    let (_first, second) = (rig.submit(request(2, 3)), rig.submit(request(10, 1)));
    assert_eq!(rig.finish(), [[(0, 2)], [(2, 1)], [(3, 1)], [(0, 8)], [(8, 2)]]);
    let progress = |processed, seconds| {
        Event::Progress(Progress { cached: 0, processed, elapsed: Duration::from_secs(seconds) })
    };
    let events: Vec<_> = second.events.iter().collect();
    assert_eq!(events[..3], [progress(0, 0), progress(8, 1), progress(10, 2)]);
    assert!(matches!(&events[3..], [Event::Token(token), Event::Finished(Finish::Length)]
        if token.elapsed == Duration::from_secs(2)));
}

#[test]
fn a_small_request_does_not_overtake_one_that_waits_for_pages() {
    let mut rig = Rig::new(128, 3, 3);
    let _clients = [rig.submit(request(5, 2)), rig.submit(request(70, 1)), rig.submit(request(3, 1))];
    assert_eq!(rig.finish(), [[(0, 5)], [(5, 1)], [(0, 70)], [(0, 3)]]);
}

#[test]
fn the_youngest_is_suspended_when_pages_run_out_and_resumes_afterwards() {
    let mut rig = Rig::new(64, 2, 2);
    let _clients = [rig.submit(request(31, 4)), rig.submit(request(10, 4))];
    let expected = [
        vec![(0, 31), (0, 10)],
        vec![(31, 1), (10, 1)],
        vec![(32, 1)],
        vec![(33, 1)],
        vec![(0, 12)],
        vec![(12, 1)],
    ];
    assert_eq!(rig.finish(), expected);
}

#[test]
fn a_cancelled_request_has_no_row_in_the_next_step_wherever_it_is() {
    let mut rig = Rig::new(8, 8, 2);
    let mut clients =
        [request(2, 99), request(99, 9), request(3, 9), request(5, 1)].map(|one| rig.submit(one));
    assert_eq!(rig.step(), [(0, 2), (0, 6)]);
    clients[..3].iter_mut().for_each(|client| client.ticket = None);
    assert_eq!(rig.finish(), [[(0, 5)]]);
    assert_eq!(clients[2].events.iter().count(), 0);
}

#[test]
fn a_request_for_no_tokens_only_computes_its_prompt() {
    let mut rig = Rig::new(8, 8, 2);
    let client = rig.submit(request(9, 0));
    assert_eq!(rig.finish(), [[(0, 8)], [(8, 1)]]);
    let events: Vec<_> = client.events.iter().filter(|event| !matches!(event, Event::Progress(_))).collect();
    assert_eq!(events, [Event::Finished(Finish::Length)]);
}

#[test]
fn used_pages_are_handed_out_again_before_fresh_ones() {
    let mut pool = Pool::new(100);
    let first: Vec<_> = pool.take_many(3).unwrap().collect();
    assert_eq!((&first[..], pool.take()), (&[0, 1, 2][..], Some(3)));
    pool.put_back(first.into_iter());
    assert!(pool.take_many(100).is_none());
    assert_eq!(pool.take_many(4).unwrap().collect::<Vec<_>>(), [0, 1, 2, 4]);
}
