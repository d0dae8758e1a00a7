use riffle_ops::PAGE_TOKENS;

use super::harness::{Client, Setup, VOCABULARY, text};
use crate::testing::chaotic_logits;
use crate::{Constraint, Event, Failure, Finish, Request, allow};

/// Allows only the count of tokens so far, modulo 7, and does `at_five` instead of masking the sixth.
struct Counter {
    count: u32,
    at_five: fn() -> Result<(), String>,
}

impl Constraint for Counter {
    fn mask(&mut self, mask: &mut Vec<u32>) -> Result<(), String> {
        assert!(mask.is_empty());
        if self.count == 5 {
            return (self.at_five)();
        }
        allow(mask, self.count % 7);
        Ok(())
    }

    fn may_stop(&self) -> bool {
        self.count > 5
    }

    fn advance(&mut self, _: u32) -> Result<(), String> {
        self.count += 1;
        Ok(())
    }

    fn roll_back(&mut self, tokens: usize) -> Result<(), String> {
        self.count -= tokens as u32;
        Ok(())
    }
}

fn counting(seed: usize, max_tokens: usize, at_five: fn() -> Result<(), String>) -> Request {
    let constraint = Box::new(Counter { count: 0, at_five });
    Request { constraint: Some(constraint), ..Request::new(text(seed, 10), max_tokens) }
}

fn outcome(client: &Client) -> (Vec<u32>, Event) {
    let events: Vec<_> = client.events.try_iter().collect();
    let tokens = events.iter().filter_map(|event| match event {
        Event::Token(token) => Some(token.id),
        _ => None,
    });
    (tokens.collect(), events.last().unwrap().clone())
}

fn logits_after(sequence: &[u32]) -> [f32; VOCABULARY] {
    let mut logits = [0.0; VOCABULARY];
    chaotic_logits(sequence, &mut logits).unwrap();
    logits
}

#[test]
fn masks_hold_through_preemptions_and_an_empty_one_allows_all() {
    let mut harness = Setup { pages: 5, ..Setup::default() }.start();
    let length = 3 * PAGE_TOKENS;
    let clients: Vec<_> = (0..3).map(|seed| harness.submit(counting(seed, length, || Ok(())))).collect();
    harness.finish();
    assert!(harness.scheduler.stats().preemptions > 0);
    for (seed, client) in clients.iter().enumerate() {
        let mut expected: Vec<u32> = (0..length as u32).map(|count| count % 7).collect();
        let free = logits_after(&[&text(seed, 10), &expected[..5]].concat());
        expected[5] = (0..VOCABULARY).rev().max_by(|&a, &b| free[a].total_cmp(&free[b])).unwrap() as u32;
        assert_eq!(outcome(client), (expected, Event::Finished(Finish::Length)));
    }
}

#[test]
fn a_constraint_that_errs_or_panics_fails_only_its_own_request() {
    let alone = Setup::default().start().serve(Request::new(text(3, 10), 20)).tokens;
    let mut harness = Setup::default().start();
    let erring = harness.submit(counting(1, 20, || Err("stuck".into())));
    let panicking = harness.submit(counting(2, 20, || panic!("stuck")));
    assert_eq!(harness.serve(Request::new(text(3, 10), 20)).tokens, alone);
    for (client, failure) in
        [(erring, Failure::Constraint("stuck".into())), (panicking, Failure::Engine("stuck".into()))]
    {
        assert_eq!(outcome(&client), (vec![0, 1, 2, 3, 4], Event::Failed(failure)));
    }
}

#[test]
fn labels_get_their_exact_logits_and_no_token() {
    let mut harness = Setup::default().start();
    let (prompt, labels) = (text(1, 50), [39, 0, 17]);
    let client = harness.submit(Request { labels: labels.into(), ..Request::new(prompt.clone(), 1) });
    harness.finish();
    let expected = labels.map(|label| logits_after(&prompt)[label as usize]);
    let events: Vec<_> = client.events.try_iter().collect();
    assert!(events.ends_with(&[Event::Logits(expected.into()), Event::Finished(Finish::Length)]));
    assert_eq!(harness.scheduler.stats().generated_tokens, 0);
}

#[test]
fn a_finished_handle_counts_as_completed_and_a_dropped_one_as_cancelled() {
    let mut harness = Setup::default().start();
    let [mut finished, mut dropped] = [1, 2].map(|seed| harness.submit(Request::new(text(seed, 10), 100)));
    harness.step();
    finished.handle.take().unwrap().finish();
    dropped.handle = None;
    harness.finish();
    let stats = harness.scheduler.stats();
    assert_eq!((stats.completed, stats.cancelled), (1, 1));
    assert!(stats.generated_tokens <= 2);
}

#[test]
fn stop_tokens_are_banned_until_the_constraint_may_stop() {
    let mut harness = Setup::default().start();
    let mut request = counting(1, 20, || Ok(()));
    request.stop_tokens = (7..VOCABULARY as u32).rev().collect();
    request.sampling.logit_bias = vec![(30, 100.0), (6, 50.0)];
    let client = harness.submit(request);
    harness.finish();
    assert_eq!(outcome(&client).0[5], 6);
}
