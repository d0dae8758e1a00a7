//! Conversations that take turns, with slightly too little room for them all and no disk.

use std::time::Duration;

use riffle_ops::PAGE_TOKENS;

use super::harness::{Setup, join, text, with_breakpoints};
use crate::Event;

const CONVERSATIONS: usize = 12;
const ROUNDS: usize = 6;
const REPLY: usize = 12;
const QUESTION: usize = 4;

#[derive(Clone, Copy, Debug)]
struct Pattern {
    pause: Duration,
    at_once: usize,
    keeps_replies: bool,
    /// The tokens of a system block that they all start with.
    system: usize,
}

fn all_patterns() -> impl Iterator<Item = Pattern> {
    let cases = [(0, 1, true, 0), (30, 1, true, 640), (0, 1, false, 640), (30, 1, false, 0), (5, 3, true, 0)];
    cases.into_iter().map(|(seconds, at_once, keeps_replies, system)| Pattern {
        pause: Duration::from_secs(seconds),
        at_once,
        keeps_replies,
        system,
    })
}

/// The tokens that each round after the first computes.
fn computed(setup: &Setup, first_prompt: usize, pattern: Pattern) -> Vec<u64> {
    let mut harness = setup.start();
    let mut prompts = Vec::from_iter(
        (0..CONVERSATIONS).map(|seed| join(&text(39, 999)[..pattern.system], &text(seed, first_prompt))),
    );
    let mut totals = Vec::new();
    for _ in 0..=ROUNDS {
        for group in prompts.chunks_mut(pattern.at_once) {
            harness.now += pattern.pause;
            let clients =
                Vec::from_iter(group.iter().map(|prompt| {
                    harness.submit(with_breakpoints(prompt.clone(), &[pattern.system], REPLY))
                }));
            harness.finish();
            for (prompt, client) in group.iter_mut().zip(clients) {
                let reply = client.events.try_iter().filter_map(|event| match event {
                    Event::Token(token) => Some(token.id ^ u32::from(!pattern.keeps_replies)),
                    _ => None,
                });
                prompt.extend(join(&Vec::from_iter(reply), &text(0, QUESTION)));
            }
        }
        totals.push(harness.scheduler.stats().computed_tokens);
    }
    totals.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// The tokens that a round computes for want of room, on average from the round `first` on.
fn lost(setup: Setup, first_prompt: usize, pattern: Pattern, first: usize) -> usize {
    let roomy = Setup { pages: 4096, snapshots: 256, ..setup.clone() };
    let [tight, roomy] = [setup, roomy].map(|setup| computed(&setup, first_prompt, pattern));
    (tight[first..].iter().sum::<u64>() - roomy[first..].iter().sum::<u64>()) as usize / (ROUNDS - first)
}

#[test]
fn short_of_pages_about_the_overflow_is_lost_each_round() {
    const FIRST: usize = 4000;
    let last = FIRST + ROUNDS * (REPLY + QUESTION) + REPLY;
    let [at_first, at_last] = [FIRST + REPLY, last].map(|len| CONVERSATIONS * len.div_ceil(PAGE_TOKENS));
    // From the first round on, and only once they have grown.
    for pages in [at_first * 99 / 100, at_first * 96 / 100, at_last * 99 / 100] {
        let overflow = (at_last - pages) * PAGE_TOKENS;
        for pattern in all_patterns() {
            let setup =
                Setup { pages: pages + pattern.system / PAGE_TOKENS, snapshots: 128, ..Setup::default() };
            let plain = lost(Setup { state_len: 0, ..setup.clone() }, FIRST, pattern, 0);
            assert!(plain <= overflow * 3 / 2, "{plain} lost for {overflow} over, {pattern:?}");
            // A recurrent state cannot be cut short, so the unit of loss is a conversation.
            let hybrid = lost(setup, FIRST, pattern, 0);
            assert!(hybrid <= last * 3 / 2, "{hybrid} lost for {overflow} over, {pattern:?}");
        }
    }
}

#[test]
fn short_of_one_snapshot_about_one_conversation_is_lost_each_round() {
    const FIRST: usize = 1000;
    for pattern in all_patterns() {
        let snapshots = CONVERSATIONS - 1 + usize::from(pattern.system > 0);
        // At first each conversation holds two snapshots, since it is unknown which its next request will
        // use.
        let lost = lost(Setup { snapshots, ..Setup::default() }, FIRST, pattern, 2);
        assert!(lost <= FIRST * 3 / 2, "{lost} lost, {pattern:?}");
    }
}

#[test]
fn conversations_that_stop_taking_turns_give_way_to_new_ones() {
    for state_len in [0, 4] {
        let mut harness = Setup { state_len, pages: 70, ..Setup::default() }.start();
        let mut round = |seeds: std::ops::Range<usize>| {
            harness.now += Duration::from_secs(60);
            Vec::from_iter(seeds.map(|seed| harness.cached(&text(seed, 500))))
        };
        (0..4).for_each(|_| drop(round(0..5)));
        (0..3).for_each(|_| drop(round(10..14)));
        assert_eq!(round(10..14), [499; 4]);
    }
}
