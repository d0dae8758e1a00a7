//! Random arrivals, cancellations and shortages of pages, against each request run alone.

use std::time::Duration;

use riffle_ops::PAGE_TOKENS;

use super::tests::{Client, Rig, VOCABULARY};
use crate::dice::Dice;
use crate::{Event, Request, Sampling, Token};

fn random_request(dice: &mut Dice, context: usize) -> Request {
    let sampling = Sampling {
        temperature: dice.pick(&[0.0, 1.0]),
        top_k: dice.pick(&[0, 5]),
        top_p: dice.pick(&[1.0, 0.9]),
        frequency_penalty: dice.pick(&[0.0, 0.5]),
        repetition_penalty: dice.pick(&[1.0, 1.3]),
        repetition_window: dice.pick(&[None, Some(8)]),
        seed: dice.below(1000) as u64,
        ..Sampling::default()
    };
    let longest = dice.pick(&[8, context - 1]);
    let (prompt_len, stops) = (1 + dice.below(longest), dice.below(2));
    Request {
        prompt: dice.tokens(prompt_len, VOCABULARY),
        max_tokens: dice.pick(&[0, 1, 20, 70, usize::MAX]),
        sampling,
        stop_tokens: dice.tokens(stops, VOCABULARY),
        logprobs: dice.pick(&[None, Some(3)]),
        ..Request::new(Vec::new(), 0)
    }
}

/// The events that scheduling may not change.
fn reply(client: &Client) -> Vec<Event> {
    let (mut reply, mut furthest) = (Vec::new(), None);
    for event in client.events.try_iter() {
        match event {
            Event::Progress(progress) => {
                assert!(reply.is_empty() && furthest < Some(progress.processed), "progress went back");
                furthest = Some(progress.processed);
            }
            Event::Token(token) => reply.push(Event::Token(Token { elapsed: Duration::ZERO, ..token })),
            ending => reply.push(ending),
        }
    }
    reply
}

#[test]
fn every_request_ends_with_the_reply_it_gets_alone_and_nothing_leaks() {
    let (mut suspensions, mut cut_short) = (0, 0);
    for seed in 0..200 {
        let mut dice = Dice::new(seed);
        let pages = dice.pick(&[1, 2, 5, 12]);
        let mut rig = Rig::new(dice.pick(&[1, 3, 32, 100]), pages, dice.pick(&[1, 2, 4, 8]));
        let mut clients: Vec<(u64, Client)> = Vec::new();
        while clients.len() < 20 {
            if dice.below(25) == 0 {
                let id = dice.below(1 << 30) as u64;
                clients.push((id, rig.submit(random_request(&mut Dice::new(id), pages * PAGE_TOKENS))));
            }
            if let Some((_, client)) = clients.get_mut(dice.below(1000)) {
                client.ticket = None;
            }
            let waiting = rig.scheduler.waiting.len();
            rig.step();
            suspensions += usize::from(rig.scheduler.waiting.len() > waiting);
        }
        rig.finish();

        for (id, client) in clients {
            let mut alone = Rig::new(1000, pages, 1);
            let reference = alone.submit(random_request(&mut Dice::new(id), pages * PAGE_TOKENS));
            alone.finish();
            let (expected, actual) = (reply(&reference), reply(&client));
            assert!(matches!(expected.last(), Some(Event::Finished(_))));
            let is_cut = client.ticket.is_none() && actual.len() < expected.len();
            assert_eq!(actual, expected[..if is_cut { actual.len() } else { expected.len() }], "seed {seed}");
            cut_short += usize::from(is_cut);
        }
    }
    assert!(suspensions > 30 && cut_short > 30, "{suspensions} suspensions, {cut_short} cancellations");
}
