//! What survives when pages or snapshots run short, or the model goes away.

use std::time::Duration;

use super::harness::{Setup, join, text, with_breakpoints};
use crate::Request;

#[test]
fn a_chat_among_side_requests_computes_only_its_new_tokens() {
    for (state_len, snapshots, pages) in [(4, 2, 999), (4, 6, 999), (4, 64, 260), (0, 0, 260)] {
        let mut harness = Setup { state_len, snapshots, pages, ..Setup::default() }.start();
        let mut history = harness.serve(Request::new(text(0, 800), 20)).tokens;
        for turn in 1..=30 {
            for side in 0..5 {
                harness.serve(with_breakpoints(text(1 + turn + 40 * side, 300), &[100, 298], 20));
            }
            let completed = harness.serve(Request::new(join(&history, &text(turn, 180)), 20));
            assert_eq!(
                completed.cached,
                history.len() - 1,
                "turn {turn}, {snapshots} snapshots, {pages} pages"
            );
            history = completed.tokens;
        }
        assert!(harness.scheduler.stats().evictions >= 25);
    }
}

#[test]
fn side_requests_under_the_same_long_system_block_do_not_pass_for_long_conversations() {
    let (mut harness, system) = (Setup { snapshots: 4, ..Setup::default() }.start(), text(1, 5000));
    let main = harness.serve(with_breakpoints(join(&system, &text(2, 1000)), &[5000], 20)).tokens;
    for side in 3..40 {
        harness.now += Duration::from_secs(2);
        assert_eq!(
            harness.serve(with_breakpoints(join(&system, &text(side, 100)), &[5000], 20)).cached,
            5000
        );
    }
    assert_eq!(harness.cached(&join(&main, &text(2, 50))), main.len() - 1);
}

#[test]
fn a_stale_conversation_gives_way_to_a_short_one() {
    let mut harness = Setup { snapshots: 1, ..Setup::default() }.start();
    harness.cached(&text(1, 9000));
    assert_eq!([0; 2].map(|_| harness.cached(&text(2, 300))), [0, 0]);
    harness.now += Duration::from_secs(600);
    assert_eq!([0; 2].map(|_| harness.cached(&text(2, 300))), [0, 299]);
}

#[test]
fn a_model_without_state_gives_up_only_the_pages_that_are_needed() {
    let mut harness = Setup { state_len: 0, pages: 10, ..Setup::default() }.start();
    harness.cached(&text(1, 300));
    harness.cached(&text(2, 90));
    assert_eq!(harness.cached(&text(1, 300)), 7 * 32);
}

#[test]
fn a_request_as_large_as_the_context_resumes_in_place() {
    let mut harness = Setup { pages: 4, ..Setup::default() }.start();
    let first = harness.serve(Request::new(text(1, 110), 99));
    let second = harness.serve(Request::new(text(1, 110), 99));
    assert_eq!((second.cached, second.tokens), (109, first.tokens));
}

#[test]
fn with_no_room_for_a_snapshot_prompts_are_not_cut_up() {
    let mut harness = Setup { snapshots: 0, ..Setup::default() }.start();
    let _client = harness.submit(with_breakpoints(text(1, 60), &[40], 1));
    assert_eq!(harness.finish(), [[(0, 60)]]);
    assert_eq!(harness.scheduler.stats().pages_cached, 0);
}

#[test]
fn without_a_disk_the_best_conversations_that_fit_outlive_the_model() {
    // A state is 16 bytes and a page 128: this is room for 31 pages.
    let mut harness = Setup { snapshots: 256, ..Setup::default() }.start();
    let prompts = [text(1, 2000), text(2, 700), text(3, 400), text(4, 200)];
    prompts.iter().for_each(|prompt| assert_eq!(harness.cached(prompt), 0));
    harness.replace_model();
    assert_eq!(prompts.map(|prompt| harness.cached(&prompt)), [0, 699, 0, 199]);
}
