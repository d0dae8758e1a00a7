//! Draft tokens beside grammars, stops, shortages and failures.

use riffle_model::DraftShape;
use riffle_ops::Result;

use super::harness::{BLOCK_DRAFT, SEQUENTIAL_DRAFT, Script, Setup, VOCABULARY, reply, text};
use crate::testing::chaotic_logits;
use crate::{Constraint, Event, Failure, Request, Sampling, Speculation, allow};

/// With a draft that is the model itself.
fn perfect(shape: DraftShape) -> Setup {
    let speculation = Speculation { ngrams: false, verify_all: true };
    Setup { speculative_rows: 16, draft: Some((shape, chaotic_logits)), speculation, ..Setup::default() }
}

/// Allows a third of the tokens, which third depending on all so far. It errs beyond `longest`.
struct Thirds {
    tokens: Vec<u32>,
    longest: usize,
}

impl Thirds {
    fn allows(&self, token: u32) -> bool {
        (self.tokens.iter().sum::<u32>() + token).is_multiple_of(3)
    }
}

impl Constraint for Thirds {
    fn mask(&mut self, mask: &mut Vec<u32>) -> std::result::Result<(), String> {
        (0..VOCABULARY as u32).filter(|&token| self.allows(token)).for_each(|token| allow(mask, token));
        Ok(())
    }

    fn may_stop(&self) -> bool {
        self.tokens.len() > 100
    }

    fn advance(&mut self, token: u32) -> std::result::Result<(), String> {
        // A panic would be taken for an error, and forgiven for a draft token.
        self.longest *= usize::from(self.allows(token));
        self.tokens.push(token);
        if self.tokens.len() > self.longest { Err("too long".into()) } else { Ok(()) }
    }

    fn roll_back(&mut self, tokens: usize) -> std::result::Result<(), String> {
        self.tokens.truncate(self.tokens.len() - tokens);
        Ok(())
    }
}

fn constrained(longest: usize, temperature: f32) -> Request {
    let sampling = Sampling {
        temperature,
        top_k: 2,
        presence_penalty: 0.3,
        repetition_penalty: 1.05,
        repetition_window: Some(5),
        logit_bias: vec![(9, f32::NEG_INFINITY), (11, 0.5)],
        ..Sampling::default()
    };
    let constraint = Some(Box::new(Thirds { tokens: Vec::new(), longest }) as Box<dyn Constraint>);
    Request {
        sampling,
        constraint,
        stop_tokens: vec![5],
        logprobs: Some(2),
        ..Request::new(text(1, 300), 400)
    }
}

fn events(setup: &Setup, request: Request) -> (Vec<Event>, crate::Stats) {
    let mut harness = setup.start();
    let client = harness.submit(request);
    harness.finish();
    (reply(&client), harness.scheduler.stats())
}

#[test]
fn a_draft_picks_under_the_grammar_the_penalties_and_the_noise_of_its_request() {
    for (shape, temperature) in [(BLOCK_DRAFT, 0.0), (BLOCK_DRAFT, 1.0), (SEQUENTIAL_DRAFT, 1.0)] {
        let (actual, stats) = events(&perfect(shape), constrained(1000, temperature));
        assert_eq!(actual, events(&Setup::default(), constrained(1000, temperature)).0);
        assert!(actual.len() > 100 && matches!(actual.last(), Some(Event::Finished(_))));
        // It misses only when too few of its candidates are allowed.
        assert!(stats.accepted_tokens * 10 > stats.drafted_tokens * 8, "{stats:?}");
        assert!(stats.accepted_tokens > 2 * stats.draft_rounds, "{stats:?}");
    }
}

#[test]
fn a_constraint_that_errs_on_a_draft_token_fails_its_request_no_sooner_and_sees_no_forbidden_token() {
    let ngrams = Setup {
        draft: None,
        speculation: Speculation { ngrams: true, verify_all: true },
        ..perfect(BLOCK_DRAFT)
    };
    for (setup, longest) in
        (60..70).flat_map(|longest| [(perfect(BLOCK_DRAFT), longest), (ngrams.clone(), longest)])
    {
        let (actual, stats) = events(&setup, constrained(longest, 1.0));
        assert_eq!(actual, events(&Setup::default(), constrained(longest, 1.0)).0);
        assert_eq!(actual[longest], Event::Failed(Failure::Constraint("too long".into())));
        assert!(stats.drafted_tokens > 0);
    }
}

#[test]
fn tokens_carry_the_counts_and_no_row_goes_past_the_limit() {
    let mut harness = perfect(BLOCK_DRAFT).start();
    let client = harness.submit(Request::new(text(1, 10), 21));
    assert_eq!(harness.finish().concat(), [(0, 10), (10, 8), (18, 8), (26, 4)]);
    let last = client.events.try_iter().filter_map(|event| match event {
        Event::Token(token) => Some((token.drafted, token.accepted)),
        _ => None,
    });
    assert_eq!(last.last(), Some((17, 17)));
    let stats = harness.scheduler.stats();
    assert_eq!((stats.drafted_tokens, stats.accepted_tokens, stats.draft_rounds), (17, 17, 3));
    assert_eq!((stats.generated_tokens, stats.computed_tokens), (21, 10));
}

#[test]
fn a_prediction_is_drafted_and_counted_and_changes_no_token() {
    let request =
        |prediction: &[u32]| Request { prediction: prediction.into(), ..Request::new(text(1, 10), 200) };
    let plain = Setup::default().start().serve(request(&[])).tokens;
    let mut edited = plain[10..].to_vec();
    edited.splice(100..110, [(plain[110] + 1) % VOCABULARY as u32; 3]);
    let ngrams = Setup {
        draft: None,
        speculation: Speculation { ngrams: true, verify_all: true },
        ..perfect(BLOCK_DRAFT)
    };
    for (setup, prediction, predicted, accepted) in [
        (&ngrams, &plain[10..], 200, 180..200),
        (&ngrams, &edited, 190, 160..190),
        (&ngrams, &text(2, 200), 0, 0..20),
        (&Setup::default(), &edited, 190, 0..1),
    ] {
        let mut harness = setup.start();
        let client = harness.submit(request(prediction));
        harness.finish();
        let tokens = Vec::from_iter(client.events.try_iter().filter_map(|event| match event {
            Event::Token(token) => Some(token),
            _ => None,
        }));
        assert!(tokens.iter().map(|token| &token.id).eq(&plain[10..]));
        let last = &tokens[199];
        assert!(last.predicted == predicted && accepted.contains(&last.accepted), "{last:?}");
    }
}

#[test]
fn draft_tokens_stop_at_the_edge_of_a_page_when_none_is_spare() {
    let mut harness = Setup { pages: 3, ..perfect(BLOCK_DRAFT) }.start();
    let _clients = [(1, 29, 20), (2, 40, 12)]
        .map(|(seed, len, reply)| harness.submit(Request::new(text(seed, len), reply)));
    harness.step();
    assert_eq!(harness.step()[0], (29, 3));
    assert_eq!(harness.scheduler.stats().preemptions, 0);
}

#[test]
fn several_replies_verify_beside_a_prompt() {
    let mut harness = Setup { rows: 64, ..perfect(BLOCK_DRAFT) }.start();
    let _replies = [1, 2].map(|seed| harness.submit(Request::new(text(seed, 8), 500)));
    harness.step();
    let _prompt = harness.submit(Request::new(text(3, 300), 1));
    let is_mixed = |spans: &Vec<_>| matches!(spans[..], [(_, 8), (_, 8), (_, 9..)]);
    assert!(harness.finish().iter().any(is_mixed));
}

#[test]
fn a_draft_that_panics_is_dropped_and_the_reply_goes_on() {
    fn doomed(sequence: &[u32], logits: &mut [f32]) -> Result<()> {
        assert!(sequence.len() < 322, "the draft is broken");
        chaotic_logits(sequence, logits)
    }
    let setup = Setup { draft: Some((BLOCK_DRAFT, doomed as Script)), ..perfect(BLOCK_DRAFT) };
    let (actual, stats) = events(&setup, constrained(1000, 1.0));
    assert_eq!(actual, events(&Setup::default(), constrained(1000, 1.0)).0);
    assert!((1..22).contains(&stats.accepted_tokens));
}
