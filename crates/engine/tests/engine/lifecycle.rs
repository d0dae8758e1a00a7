//! The queue, the statistics, releasing the model and shutting down, on the engine's own thread.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use riffle_engine::testing::{FakeModel, chaotic_logits};
use riffle_engine::{Busy, Engine, Event, Failure, Finish, ModelFiles, Refusal, Request, Settings};
use riffle_model::{Capacity, Model};

use crate::client::{disk, run, submit};

const CAPACITY: Capacity = Capacity { rows: 64, outputs: 1, pages: 32, slots: 1, speculative_rows: 0 };

fn model() -> Box<dyn Model> {
    Box::new(FakeModel::new(50, CAPACITY, chaotic_logits))
}

fn prompt() -> Request {
    Request::new((0..100).map(|index| index % 47).collect(), 5)
}

/// Its model stops inside its first step, until the sender is dropped.
fn stalled(settings: Settings) -> (Engine, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((entered, steps), (release, gate)) = (mpsc::channel(), mpsc::channel());
    let model = FakeModel::new(50, CAPACITY, move |_, _| {
        _ = (entered.send(()), gate.recv());
        Ok(())
    });
    (Engine::start(Box::new(model), settings), steps, release)
}

#[test]
fn a_full_queue_refuses_until_a_request_ends_and_nobody_waits_for_the_step() {
    let (engine, steps, release) = stalled(Settings { queue_size: 2, ..Settings::default() });
    let open = [submit(&engine, prompt()), submit(&engine, prompt())];
    steps.recv().unwrap();
    assert_eq!(engine.submit(prompt(), drop).unwrap_err(), Refusal::QueueFull);
    assert_eq!(engine.release_memory(), Err(Busy));
    let stats = engine.stats();
    assert_eq!((stats.submitted, stats.refused, stats.running, stats.waiting), (2, 1, 1, 1));
    assert_eq!(stats.pages_running, 4);

    drop(release);
    for (_handle, events) in open {
        assert_eq!(events.iter().last(), Some(Event::Finished(Finish::Length)));
    }
    assert_eq!(run(&engine, prompt()).cached, 99);
    let stats = engine.stats();
    assert_eq!((stats.completed, stats.running, stats.waiting, stats.hits), (3, 0, 0, 2));
    assert_eq!((stats.prompt_tokens, stats.cached_tokens, stats.computed_tokens), (300, 198, 102));
    assert_eq!((stats.generated_tokens, stats.pages_running, stats.pages_cached), (15, 0, 4));
    assert_eq!((stats.snapshots, stats.snapshot_bytes), (1, 16));
}

#[test]
fn the_shorter_of_the_two_timeouts_applies() {
    for (ours, theirs) in [(Duration::ZERO, Duration::MAX), (Duration::MAX, Duration::ZERO)] {
        let engine = Engine::start(model(), Settings { request_timeout: Some(ours), ..Settings::default() });
        let (_handle, events) = submit(&engine, Request { timeout: Some(theirs), ..prompt() });
        assert_eq!(events.iter().collect::<Vec<_>>(), [Event::Failed(Failure::TimedOut)]);
        assert_eq!(engine.stats().failed, 1);
    }
}

#[test]
fn a_failed_reload_fails_its_requests_and_the_next_one_tries_again() {
    let smaller = Box::new(FakeModel::new(50, Capacity { pages: 8, ..CAPACITY }, chaotic_logits));
    let mut outcomes = [Err("the file is gone".into()), Ok(smaller as _), Ok(model())].into_iter();
    let reload = Box::new(move || outcomes.next().unwrap());
    let engine = Engine::start_reloadable(model(), reload, Settings::default());
    let expected = run(&engine, prompt()).tokens;
    engine.release_memory().unwrap();
    for cause in ["the file is gone", "its size has changed"] {
        let (_handle, events) = submit(&engine, prompt());
        let failure = Failure::Engine(format!("the model cannot be loaded again: {cause}"));
        assert_eq!(events.iter().last(), Some(Event::Failed(failure)));
        assert!(engine.is_running() && !engine.stats().is_loaded);
    }
    let again = run(&engine, prompt());
    assert_eq!((again.cached, again.tokens, engine.stats().is_loaded), (99, expected, true));
}

#[test]
fn an_idle_engine_drops_its_model_unprompted() {
    let (alive, dropped) = mpsc::channel::<()>();
    let first = FakeModel::new(50, CAPACITY, move |_, _| Ok(_ = &alive));
    let settings = Settings { idle_release: Some(Duration::from_millis(1)), ..Settings::default() };
    let engine = Engine::start_reloadable(Box::new(first), Box::new(|| Ok(model())), settings);
    assert_eq!(dropped.recv(), Err(mpsc::RecvError));
    assert_eq!(run(&engine, prompt()).tokens.len(), 5);
}

#[test]
fn an_engine_that_cannot_reload_keeps_its_model() {
    let engine =
        Engine::start(model(), Settings { idle_release: Some(Duration::ZERO), ..Settings::default() });
    engine.release_memory().unwrap();
    assert!(engine.stats().is_loaded);
    assert_eq!(run(&engine, prompt()).tokens.len(), 5);
}

#[test]
fn shutting_down_fails_a_running_request_and_leaves_its_work_on_disk() {
    let folder = tempfile::tempdir().unwrap();
    let settings = || Settings { disk: Some(disk(folder.path())), ..Settings::default() };
    let (engine, steps, release) = stalled(settings());
    let (_handle, events) = submit(&engine, prompt());
    steps.recv().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| engine.shut_down());
        while engine.is_running() {
            std::thread::yield_now();
        }
        drop(release);
    });
    assert_eq!(events.iter().last(), Some(Event::Failed(Failure::Engine("it was shut down".into()))));
    assert_eq!(engine.submit(prompt(), drop).unwrap_err(), Refusal::Stopped);
    assert_eq!(run(&Engine::start(model(), settings()), prompt()).cached, 99);
}

/// Files that have changed once the flag is set.
struct Flagged(AtomicBool);

impl ModelFiles for Flagged {
    fn check(&self) -> Result<(), String> {
        if self.0.load(SeqCst) { Err("it has changed".into()) } else { Ok(()) }
    }

    fn paths(&self) -> Vec<std::path::PathBuf> {
        Vec::new()
    }
}

#[test]
fn nothing_of_a_step_during_which_a_file_changed_is_sent_and_the_engine_stops() {
    let files = Arc::new(Flagged(false.into()));
    let changing = Arc::clone(&files);
    let changed_midway = FakeModel::new(50, CAPACITY, move |sequence, logits| {
        changing.0.fetch_or(sequence.len() == 102, SeqCst);
        chaotic_logits(sequence, logits)
    });
    let settings = Settings { files: Some(files), ..Settings::default() };
    let engine = Engine::start_reloadable(Box::new(changed_midway), Box::new(|| Ok(model())), settings);
    let (_handle, events) = submit(&engine, prompt());
    let events = Vec::from_iter(events);
    assert_eq!(events.iter().filter(|event| matches!(event, Event::Token(_))).count(), 2);
    assert_eq!(events.last(), Some(&Event::Failed(Failure::ModelChanged("it has changed".into()))));
    assert_eq!(engine.submit(prompt(), drop).unwrap_err(), Refusal::ModelChanged("it has changed".into()));
    assert!(!engine.is_running() && engine.stats().pages_cached == 0);
}

#[test]
fn nothing_reaches_the_disk_once_a_file_has_changed() {
    for has_changed in [false, true] {
        let (folder, files) = (tempfile::tempdir().unwrap(), Arc::new(Flagged(false.into())));
        let disk = disk(folder.path());
        let settings =
            Settings { disk: Some(disk.clone()), files: Some(files.clone()), ..Settings::default() };
        let engine = Engine::start(model(), settings);
        run(&engine, prompt());
        files.0.store(has_changed, SeqCst);
        engine.shut_down();
        assert_eq!(disk.stats().writes == 0, has_changed);
    }
}

#[test]
fn a_file_that_changed_during_a_release_is_not_loaded_under_the_old_headers() {
    let files = Arc::new(Flagged(false.into()));
    let (reloaded, reloads) = mpsc::channel();
    let reload = Box::new(move || Ok((reloaded.send(()), model()).1));
    let settings = Settings { files: Some(files.clone()), ..Settings::default() };
    let engine = Engine::start_reloadable(model(), reload, settings);
    engine.release_memory().unwrap();
    files.0.store(true, SeqCst);
    let (_handle, events) = submit(&engine, prompt());
    assert_eq!(Vec::from_iter(events), [Event::Failed(Failure::ModelChanged("it has changed".into()))]);
    assert!(reloads.try_recv().is_err());
}
