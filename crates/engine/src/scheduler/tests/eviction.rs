//! What survives when pages or snapshots run short, or the model goes away.

use std::time::Duration;

use super::rig::{Plan, join, marked, text};
use crate::Request;

#[test]
fn a_chat_among_side_requests_computes_only_its_new_tokens() {
    for (state_len, snapshots, pages) in [(4, 2, 999), (4, 6, 999), (4, 64, 260), (0, 0, 260)] {
        let mut rig = Plan { state_len, snapshots, pages, ..Plan::default() }.start();
        let mut history = rig.serve(Request::new(text(0, 800), 20)).tokens;
        for turn in 1..=30 {
            for side in 0..5 {
                rig.serve(marked(text(1 + turn + 40 * side, 300), &[100, 298], 20));
            }
            let served = rig.serve(Request::new(join(&history, &text(turn, 180)), 20));
            assert_eq!(served.cached, history.len() - 1, "turn {turn}, {snapshots} snapshots, {pages} pages");
            history = served.tokens;
        }
        assert!(rig.scheduler.stats().evictions >= 25);
    }
}

#[test]
fn side_requests_under_the_same_long_system_block_do_not_pass_for_long_conversations() {
    let (mut rig, system) = (Plan { snapshots: 4, ..Plan::default() }.start(), text(1, 5000));
    let main = rig.serve(marked(join(&system, &text(2, 1000)), &[5000], 20)).tokens;
    for side in 3..40 {
        rig.now += Duration::from_secs(2);
        assert_eq!(rig.serve(marked(join(&system, &text(side, 100)), &[5000], 20)).cached, 5000);
    }
    assert_eq!(rig.cached(&join(&main, &text(2, 50))), main.len() - 1);
}

#[test]
fn a_stale_conversation_gives_way_to_a_short_one() {
    let mut rig = Plan { snapshots: 1, ..Plan::default() }.start();
    rig.cached(&text(1, 9000));
    assert_eq!([0; 2].map(|_| rig.cached(&text(2, 300))), [0, 0]);
    rig.now += Duration::from_secs(600);
    assert_eq!([0; 2].map(|_| rig.cached(&text(2, 300))), [0, 299]);
}

#[test]
fn a_model_without_state_gives_up_only_the_pages_that_are_needed() {
    let mut rig = Plan { state_len: 0, pages: 10, ..Plan::default() }.start();
    rig.cached(&text(1, 300));
    rig.cached(&text(2, 90));
    assert_eq!(rig.cached(&text(1, 300)), 7 * 32);
}

#[test]
fn a_request_as_large_as_the_context_resumes_in_place() {
    let mut rig = Plan { pages: 4, ..Plan::default() }.start();
    let first = rig.serve(Request::new(text(1, 110), 99));
    let second = rig.serve(Request::new(text(1, 110), 99));
    assert_eq!((second.cached, second.tokens), (109, first.tokens));
}

#[test]
fn with_no_room_for_a_snapshot_prompts_are_not_cut_up() {
    let mut rig = Plan { snapshots: 0, ..Plan::default() }.start();
    let _client = rig.submit(marked(text(1, 60), &[40], 1));
    assert_eq!(rig.finish(), [[(0, 60)]]);
    assert_eq!(rig.scheduler.stats().pages_cached, 0);
}

#[test]
fn without_a_disk_the_best_conversations_that_fit_outlive_the_model() {
    // A state is 16 bytes and a page 128: this is room for 31 pages.
    let mut rig = Plan { snapshots: 256, ..Plan::default() }.start();
    let prompts = [text(1, 2000), text(2, 700), text(3, 400), text(4, 200)];
    prompts.iter().for_each(|prompt| assert_eq!(rig.cached(prompt), 0));
    rig.replace_model();
    assert_eq!(prompts.map(|prompt| rig.cached(&prompt)), [0, 699, 0, 199]);
}
