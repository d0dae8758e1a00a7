//! A request's fault fails that request. The engine's own fault restarts it.

use std::sync::mpsc;

use riffle_engine::testing::{FakeModel, Work, chaotic_logits};
use riffle_engine::{Busy, Engine, Event, Failure, Finish, Refusal, Request, Settings};
use riffle_model::{Capacity, Model};

use crate::{failed, outcome, run, submit};

const CAPACITY: Capacity = Capacity { rows: 16, outputs: 4, pages: 16, slots: 4, speculative_rows: 4 };
const LENGTH: Event = Event::Finished(Finish::Length);

/// Errs on a sequence that starts with 1, and panics on one that starts with 2, at its tenth token.
fn fragile() -> FakeModel<impl FnMut(&[u32], &mut [f32]) -> riffle_ops::Result<()>> {
    FakeModel::new(8, CAPACITY, |sequence, logits| match (sequence[0], sequence.len()) {
        (1, 10) => Err(riffle_ops::Error::Unavailable("the device is busy".into())),
        (2, 10) => panic!("token {} is bad", 2),
        _ => chaotic_logits(sequence, logits),
    })
}

fn request(first: u32, tokens: usize) -> Request {
    let mut request = Request::new(vec![first], tokens);
    request.sampling.temperature = 0.0;
    request
}

fn poison() -> Request {
    Request::new(vec![2; 10], 1)
}

/// Runs them in the same steps: the model waits until all are submitted.
fn together(meter: impl Fn(Work) + Send + 'static, firsts: [u32; 4]) -> (Engine, [(Vec<u32>, Event); 4]) {
    let (release, gate) = mpsc::channel::<()>();
    let model = fragile().with_meter(move |work| {
        _ = gate.recv();
        meter(work);
    });
    let engine = Engine::start(Box::new(model), Settings::default());
    let open = firsts.map(|first| submit(&engine, request(first, 40)));
    drop(release);
    let outcomes =
        open.map(|(_handle, events)| outcome(events)).map(|(tokens, last)| (tokens, last.unwrap()));
    (engine, outcomes)
}

#[test]
fn a_failed_step_fails_its_request_and_the_engine_goes_on() {
    let engine = Engine::start(Box::new(fragile()), Settings::default());
    for _ in 0..3 {
        assert_eq!(run(&engine, Request::new(vec![1; 10], 5)), (vec![], failed("the device is busy")));
        assert_eq!(run(&engine, poison()), (vec![], failed("token 2 is bad")));
        assert_eq!(run(&engine, request(0, 99)).0.len(), 99);
    }
    assert!(engine.is_running());
}

#[test]
fn those_that_shared_a_failed_step_get_the_reply_that_they_get_alone() {
    let (engine, [first, culprit, third, fourth]) = together(drop, [0, 2, 3, 4]);
    assert_eq!((culprit.0.len(), culprit.1), (9, failed("token 2 is bad")));
    let stats = engine.stats();
    assert_eq!((stats.completed, stats.failed, stats.restarts), (3, 1, 0));
    assert!(stats.preemptions > 0, "they did not share the step");
    let alone = Engine::start(Box::new(fragile()), Settings::default());
    for (first, outcome) in [(0, first), (3, third), (4, fourth)] {
        assert_eq!(outcome, run(&alone, request(first, 40)));
    }
}

#[test]
fn requests_whose_shared_steps_always_fail_still_end() {
    let (engine, outcomes) =
        together(|work| assert!(!matches!(work, Work::Step { rows: 4 }), "a crowd"), [0, 3, 4, 5]);
    assert!(outcomes.iter().any(|(_, last)| *last == failed("a crowd")));
    assert!(outcomes.iter().all(|(_, last)| [failed("a crowd"), LENGTH].contains(last)));
    assert_eq!(run(&engine, request(0, 5)).1, LENGTH);
}

#[test]
fn a_sink_that_panics_fails_its_request_alone() {
    let engine = Engine::start(Box::new(fragile()), Settings::default());
    let (_handle, events) = submit(&engine, request(0, 200));
    let (sender, dropped) = mpsc::channel::<()>();
    let sink = move |_| panic!("the sink of {sender:?} is broken");
    let _handle = engine.submit(request(3, 200), sink).unwrap();
    assert!(dropped.recv().is_err());
    assert_eq!(outcome(events).1, Some(LENGTH));
    assert_eq!((engine.stats().failed, engine.stats().restarts), (1, 0));
}

#[test]
fn three_failed_steps_in_a_row_restart_it_and_it_refuses_meanwhile() {
    let (loads, next) = mpsc::channel::<Result<Box<dyn Model>, String>>();
    let engine = Engine::start_reloadable(
        Box::new(fragile()),
        Box::new(move || next.recv().unwrap()),
        Settings::default(),
    );
    let expected = run(&engine, request(0, 40));
    for _ in 0..3 {
        assert_eq!(run(&engine, poison()).1, failed("token 2 is bad"));
    }
    assert!(engine.is_running() && engine.is_restarting() && !engine.stats().is_loaded);
    assert_eq!(engine.submit(request(0, 1), drop).unwrap_err(), Refusal::Restarting);
    assert_eq!(engine.release_memory(), Err(Busy));

    loads.send(Err("not yet".into())).unwrap();
    loads.send(Ok(Box::new(fragile()))).unwrap();
    while engine.is_restarting() {
        std::thread::yield_now();
    }
    assert_eq!(run(&engine, request(0, 40)), expected);
    let stats = engine.stats();
    assert_eq!((stats.completed, stats.failed, stats.restarts, stats.waiting), (2, 3, 1, 0));
}

#[test]
fn a_panic_outside_a_step_restarts_it() {
    // It panics on importing a state so short, which is done between two steps.
    let torn = fragile().with_state_len(3);
    let reload = Box::new(|| Err("the file is gone".to_owned()));
    let engine = Engine::start_reloadable(Box::new(torn), reload, Settings::default());
    run(&engine, Request::new(vec![0; 100], 1));
    let (_, last) = run(&engine, Request::new(vec![0; 100], 1));
    assert!(matches!(last, Event::Failed(Failure::Restarting(_))), "{last:?}");
    assert_eq!((engine.stats().failed, engine.stats().waiting), (1, 0));
    while engine.is_running() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert_eq!(engine.submit(request(0, 1), drop).unwrap_err(), Refusal::Stopped);
}

#[test]
fn one_that_cannot_reload_gives_up_instead() {
    let engine = Engine::start(Box::new(fragile()), Settings::default());
    for _ in 0..3 {
        assert!(engine.is_running());
        assert_eq!(run(&engine, poison()).1, failed("token 2 is bad"));
    }
    assert!(!engine.is_running());
    assert_eq!(engine.submit(request(0, 1), drop).unwrap_err(), Refusal::Stopped);
}
