//! Who runs when, and in chunks of what size.

use std::time::Duration;

use super::harness::{Harness, Setup, text};
use crate::{Event, Failure, Finish, Priority, Progress, Request};

const MILLISECOND: Duration = Duration::from_millis(1);

/// A scheduler that has measured rows to be cheap, so that only `rows` bounds a step.
fn small(rows: usize, pages: usize, slots: usize) -> Harness {
    let mut harness = Setup { rows, pages, slots, ..Setup::default() }.start();
    harness.serve(request(1, 1));
    harness
}

/// Avoids the cache, which would cut its prompt at the entries that it saves.
fn request(prompt: usize, max_tokens: usize) -> Request {
    Request { cache: false, ..Request::new(text(prompt, prompt), max_tokens) }
}

fn at(priority: Priority, request: Request) -> Request {
    Request { priority, ..request }
}

#[test]
fn replies_share_a_step_and_the_shortest_prompt_takes_the_rows_left() {
    let mut harness = small(16, 8, 3);
    let _clients = [request(4, 9), request(30, 1), request(20, 1)].map(|one| harness.submit(one));
    assert_eq!(harness.step(), [(0, 4), (0, 12)]);
    assert_eq!(harness.step(), [(4, 1), (12, 8)]);
    assert_eq!(harness.step(), [(5, 1)]);
    assert_eq!(harness.step(), [(6, 1), (0, 15)]);
}

#[test]
fn a_request_waits_for_a_slot_and_its_times_count_from_its_start() {
    let mut harness = Setup { rows: 8, slots: 1, row_time: MILLISECOND, ..Setup::default() }.start();
    let (_first, second) = (harness.submit(request(2, 3)), harness.submit(request(10, 1)));
    assert_eq!(harness.finish(), [[(0, 2)], [(2, 1)], [(3, 1)], [(0, 8)], [(8, 2)]]);
    let progress =
        |processed, ms| Event::Progress(Progress { cached: 0, processed, elapsed: MILLISECOND * ms });
    let events: Vec<_> = second.events.iter().collect();
    assert_eq!(events[..3], [progress(0, 0), progress(8, 8), progress(10, 16)]);
    assert!(matches!(&events[3..], [Event::Token(token), Event::Finished(Finish::Length)]
        if token.elapsed == MILLISECOND * 16));
}

#[test]
fn a_prompt_alone_gets_whole_steps_unless_they_would_take_seconds() {
    let chunks = |row_time| {
        let mut harness = Setup { row_time, ..Setup::default() }.start();
        let _client = harness.submit(request(2000, 1));
        harness.finish().iter().map(|spans| spans[0].1).collect::<Vec<_>>()
    };
    assert_eq!(chunks(MILLISECOND), [64, 512, 512, 512, 400]);
    let slow = chunks(MILLISECOND * 50);
    assert!(slow[1..slow.len() - 1].iter().all(|&rows| rows == 56), "{slow:?}");
}

#[test]
fn a_reply_beside_a_long_prompt_has_short_gaps_and_its_share_of_the_time() {
    let mut harness = Setup { row_time: MILLISECOND * 2, ..Setup::default() }.start();
    let _stream = harness.submit(request(20, 5000));
    harness.step();
    let long = harness.submit(request(8000, 1));
    let (mut mixed, mut alone) = (Duration::ZERO, Duration::ZERO);
    while !long.events.try_iter().any(|event| matches!(event, Event::Finished(_))) {
        let began = harness.now;
        let spans = harness.step();
        assert!(spans[0].1 == 1 && harness.now - began <= MILLISECOND * 410, "{spans:?}");
        *(if spans.len() == 1 { &mut alone } else { &mut mixed }) += harness.now - began;
    }
    assert!((0.45..0.55).contains(&alone.div_duration_f64(mixed)), "{alone:?} against {mixed:?}");
}

#[test]
fn where_one_step_takes_longer_than_the_usual_gap_a_chunk_takes_a_few_steps() {
    let mut harness = Setup { row_time: MILLISECOND * 100, ..Setup::default() }.start();
    let _stream = harness.submit(request(4, 99));
    (0..3).for_each(|_| drop(harness.step()));
    let _long = harness.submit(request(300, 1));
    let chunks: Vec<_> = (0..12).filter_map(|_| Some(harness.step().get(1)?.1)).collect();
    // The first is sized from a prompt so short that its rows looked dear.
    assert_eq!(chunks, [8, 16, 16, 16, 16]);
}

#[test]
fn a_short_request_has_its_token_one_short_step_into_a_long_prompt() {
    for slots in [1, 4] {
        let mut harness = Setup { slots, row_time: MILLISECOND * 4, ..Setup::default() }.start();
        let _long = harness.submit(Request::new(text(1, 8000), 1));
        (0..3).for_each(|_| drop(harness.step()));
        let (short, began) = (harness.submit(request(20, 1)), harness.now);
        harness.step();
        assert_eq!(short.events.try_iter().last(), Some(Event::Finished(Finish::Length)));
        assert!(harness.now - began <= MILLISECOND * 400);
        harness.finish();
        assert_eq!(harness.scheduler.stats().computed_tokens, 8020, "the long prompt lost work");
    }
}

#[test]
fn an_endless_stream_of_urgent_requests_starves_nobody() {
    for slots in [1, 4] {
        let mut harness = small(16, 64, slots);
        let long = harness.submit(at(Priority::Background, request(200, 1)));
        let mut urgent = Vec::new();
        while !long.events.try_iter().any(|event| matches!(event, Event::Finished(_))) {
            assert!(urgent.len() < 150, "it is starving with {slots} slots");
            urgent.push(harness.submit(at(Priority::Foreground, request(16, 1))));
            harness.step();
        }
        assert!(
            urgent[..5].iter().all(|client| client.events.try_iter().count() > 0),
            "they did not go first"
        );
    }
}

#[test]
fn priority_comes_before_length_and_preempts_a_lesser_reply() {
    let mut harness = small(64, 8, 1);
    let _first = harness.submit(at(Priority::Background, request(2, 3)));
    harness.step();
    let _rest = [request(3, 1), at(Priority::Foreground, request(9, 1))].map(|one| harness.submit(one));
    assert_eq!(harness.finish(), [[(0, 9)], [(0, 3)], [(0, 3)], [(3, 1)]]);
}

#[test]
fn the_youngest_is_preempted_when_pages_run_out_and_resumes_afterwards() {
    let mut harness = small(64, 2, 2);
    let _clients = [harness.submit(request(31, 4)), harness.submit(request(10, 4))];
    let expected = [
        vec![(0, 10), (0, 31)],
        vec![(31, 1), (10, 1)],
        vec![(32, 1)],
        vec![(33, 1)],
        vec![(0, 12)],
        vec![(12, 1)],
    ];
    assert_eq!(harness.finish(), expected);
    assert_eq!(harness.scheduler.stats().preemptions, 1);
}

#[test]
fn a_cancelled_request_has_no_row_in_the_next_step_wherever_it_is() {
    let mut harness = small(8, 8, 2);
    let mut clients = vec![harness.submit(request(2, 99)), harness.submit(request(99, 9))];
    assert_eq!(harness.step(), [(0, 2), (0, 6)]);
    clients.extend([request(3, 9), request(5, 1)].map(|one| harness.submit(one)));
    clients[..3].iter_mut().for_each(|client| client.handle = None);
    assert_eq!(harness.finish(), [[(0, 5)]]);
    assert_eq!(clients[2].events.iter().count(), 0);
    assert_eq!(harness.scheduler.stats().cancelled, 3);
}

#[test]
fn a_request_times_out_whether_running_or_waiting() {
    let mut harness = Setup { slots: 1, row_time: MILLISECOND, ..Setup::default() }.start();
    let limited = |ms, request| Request { timeout: Some(MILLISECOND * ms), ..request };
    let (running, waiting) =
        (harness.submit(limited(40, request(2, 99))), harness.submit(limited(10, request(3, 9))));
    assert_eq!(harness.finish().len(), 5);
    let timed_out = Event::Failed(Failure::TimedOut);
    assert_eq!(running.events.iter().last().as_ref(), Some(&timed_out));
    assert_eq!(waiting.events.iter().collect::<Vec<_>>(), [timed_out]);
}

#[test]
fn a_request_for_no_tokens_only_computes_its_prompt() {
    let mut harness = small(8, 8, 2);
    let client = harness.submit(request(9, 0));
    assert_eq!(harness.finish(), [[(0, 8)], [(8, 1)]]);
    let events: Vec<_> = client.events.iter().filter(|event| !matches!(event, Event::Progress(_))).collect();
    assert_eq!(events, [Event::Finished(Finish::Length)]);
}
