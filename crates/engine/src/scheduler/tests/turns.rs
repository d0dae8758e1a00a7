//! Conversations that take turns, with slightly too little room for them all and no disk.

use std::time::Duration;

use riffle_ops::PAGE_TOKENS;

use super::rig::{Plan, join, marked, text};
use crate::Event;

const CONVERSATIONS: usize = 12;
const ROUNDS: usize = 6;
const REPLY: usize = 12;
const QUESTION: usize = 4;

#[derive(Clone, Copy, Debug)]
struct Habits {
    pause: Duration,
    at_once: usize,
    keeps_replies: bool,
    /// The tokens of a system block that they all start with.
    system: usize,
}

fn all_habits() -> impl Iterator<Item = Habits> {
    let cases = [(0, 1, true, 0), (30, 1, true, 640), (0, 1, false, 640), (30, 1, false, 0), (5, 3, true, 0)];
    cases.into_iter().map(|(seconds, at_once, keeps_replies, system)| Habits {
        pause: Duration::from_secs(seconds),
        at_once,
        keeps_replies,
        system,
    })
}

/// The tokens that each round after the first computes.
fn computed(plan: &Plan, first_prompt: usize, habits: Habits) -> Vec<u64> {
    let mut rig = plan.start();
    let mut prompts = Vec::from_iter(
        (0..CONVERSATIONS).map(|seed| join(&text(39, 999)[..habits.system], &text(seed, first_prompt))),
    );
    let mut totals = Vec::new();
    for _ in 0..=ROUNDS {
        for group in prompts.chunks_mut(habits.at_once) {
            rig.now += habits.pause;
            let clients = Vec::from_iter(
                group.iter().map(|prompt| rig.submit(marked(prompt.clone(), &[habits.system], REPLY))),
            );
            rig.finish();
            for (prompt, client) in group.iter_mut().zip(clients) {
                let reply = client.events.try_iter().filter_map(|event| match event {
                    Event::Token(token) => Some(token.id ^ u32::from(!habits.keeps_replies)),
                    _ => None,
                });
                prompt.extend(join(&Vec::from_iter(reply), &text(0, QUESTION)));
            }
        }
        totals.push(rig.scheduler.stats().computed_tokens);
    }
    totals.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// The tokens that a round computes for want of room, on average from the round `first` on.
fn lost(plan: Plan, first_prompt: usize, habits: Habits, first: usize) -> usize {
    let roomy = Plan { pages: 4096, snapshots: 256, ..plan.clone() };
    let [tight, roomy] = [plan, roomy].map(|plan| computed(&plan, first_prompt, habits));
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
        for habits in all_habits() {
            let plan = Plan { pages: pages + habits.system / PAGE_TOKENS, snapshots: 128, ..Plan::default() };
            let plain = lost(Plan { state_len: 0, ..plan.clone() }, FIRST, habits, 0);
            assert!(plain <= overflow * 3 / 2, "{plain} lost for {overflow} over, {habits:?}");
            // A recurrent state cannot be cut short, so the unit of loss is a conversation.
            let hybrid = lost(plan, FIRST, habits, 0);
            assert!(hybrid <= last * 3 / 2, "{hybrid} lost for {overflow} over, {habits:?}");
        }
    }
}

#[test]
fn short_of_one_snapshot_about_one_conversation_is_lost_each_round() {
    const FIRST: usize = 1000;
    for habits in all_habits() {
        let snapshots = CONVERSATIONS - 1 + usize::from(habits.system > 0);
        // At first each holds two, since nobody knows which of them its next request will use.
        let lost = lost(Plan { snapshots, ..Plan::default() }, FIRST, habits, 2);
        assert!(lost <= FIRST * 3 / 2, "{lost} lost, {habits:?}");
    }
}

#[test]
fn conversations_that_stop_taking_turns_give_way_to_new_ones() {
    for state_len in [0, 4] {
        let mut rig = Plan { state_len, pages: 70, ..Plan::default() }.start();
        let mut round = |seeds: std::ops::Range<usize>| {
            rig.now += Duration::from_secs(60);
            Vec::from_iter(seeds.map(|seed| rig.cached(&text(seed, 500))))
        };
        (0..4).for_each(|_| drop(round(0..5)));
        (0..3).for_each(|_| drop(round(10..14)));
        assert_eq!(round(10..14), [499; 4]);
    }
}
