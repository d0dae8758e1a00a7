//! Entries on their way to and from a fake disk.

use std::time::Duration;

use super::harness::{Setup, join, text, with_breakpoints};
use crate::Request;
use crate::cache::WriteBudget;
use crate::cache::memory_store::MemoryStore;

fn with_store(setup: Setup) -> (Setup, MemoryStore) {
    let store = MemoryStore::default();
    (Setup { store: Some(store.clone()), ..setup }, store)
}

#[test]
fn a_restart_resumes_at_the_exact_entry_even_if_the_state_has_many_parts() {
    for state_len in [4, 1_100_000] {
        let (setup, _) = with_store(Setup { state_len, ..Setup::default() });
        let mut harness = setup.start();
        let turn = harness.serve(with_breakpoints(text(1, 1000), &[300], 30)).tokens;
        harness.flush();
        let others = [text(1, 1000), join(&turn, &text(2, 9)), join(&turn[..310], &[0; 50])];
        assert_eq!(others.map(|prompt| setup.start().cached(&prompt)), [999, 1029, 300]);
    }
}

#[test]
fn a_model_without_state_resumes_from_disk_to_the_page() {
    let (setup, _) = with_store(Setup { state_len: 0, ..Setup::default() });
    let mut harness = setup.start();
    let turn = harness.serve(Request::new(text(1, 1000), 30)).tokens;
    harness.flush();
    let others = [join(&turn, &text(2, 9)), join(&turn[..310], &[0; 50])];
    assert_eq!(others.map(|prompt| setup.start().cached(&prompt)), [1029, 288]);
}

#[test]
fn whichever_blob_is_lost_or_damaged_the_deepest_whole_entry_is_used() {
    let (setup, store) = with_store(Setup::default());
    let (mut harness, request) = (setup.start(), || with_breakpoints(text(1, 200), &[100], 5));
    let expected = harness.serve(request()).tokens;
    harness.flush();
    let intact = store.contents().blobs.clone();
    for is_damaged in [false, true] {
        let mut resumed = Vec::new();
        for key in intact.keys() {
            let mut blobs = intact.clone();
            if is_damaged {
                blobs.insert(*key, None)
            } else {
                blobs.remove(key)
            };
            store.contents().blobs = blobs;
            let completed = setup.start().serve(request());
            assert_eq!(completed.tokens, expected);
            resumed.push(completed.cached);
        }
        resumed.sort_unstable();
        // Three pages serve both entries. The deeper has four more and a state; the other, one and a state.
        assert_eq!(resumed, [0, 0, 0, 100, 100, 100, 100, 100, 199, 199]);
    }
}

#[test]
fn an_evicted_conversation_comes_back_from_disk_through_bounded_staging() {
    for (state_len, snapshots, pages) in [(4, 1, 999), (4, 64, 50), (0, 0, 50)] {
        let (setup, store) = with_store(Setup { state_len, snapshots, pages, ..Setup::default() });
        store.contents().is_temporary = true;
        let mut harness = setup.start();
        let prompts = [text(1, 1200), text(2, 1500), text(1, 1200)];
        let cached = prompts.map(|prompt| harness.cached(&prompt));
        assert_eq!(cached, [0, 0, 1199]);
        assert_eq!((harness.scheduler.stats().disk_hits, store.contents().most_queued_bytes), (1, 128));
    }
}

#[test]
fn requests_for_the_same_entry_on_disk_restore_it_once() {
    let (setup, _) = with_store(Setup::default());
    let mut harness = setup.start();
    harness.cached(&text(1, 1000));
    harness.flush();
    let mut harness = setup.start();
    let _clients = [0; 3].map(|_| harness.submit(Request::new(text(1, 1000), 5)));
    harness.finish();
    let stats = harness.scheduler.stats();
    assert_eq!((stats.hits, stats.disk_hits, stats.computed_tokens), (3, 1, 3));
}

#[test]
fn a_request_that_waits_does_not_search_the_disk_again_after_every_step() {
    let (setup, store) = with_store(Setup { slots: 1, ..Setup::default() });
    let mut harness = setup.start();
    harness.cached(&text(1, 4000));
    harness.flush();
    let mut harness = setup.start();
    let _running = harness.submit(Request::new(text(2, 3000), 1));
    harness.step();
    // Its pages are on disk, but no snapshot among them.
    let _waiting = harness.submit(Request::new(text(1, 4000)[..3900].to_vec(), 1));
    assert!(std::mem::take(&mut store.contents().lookups) > 3800);
    (0..4).for_each(|_| drop(harness.step()));
    assert!(store.contents().lookups <= 4 * 3900 / 32);
}

#[test]
fn a_request_finds_an_entry_that_goes_to_disk_while_it_waits() {
    let (setup, _) = with_store(Setup { slots: 1, ..Setup::default() });
    let mut harness = setup.start();
    harness.cached(&text(1, 1000));
    harness.flush();
    let mut harness = setup.start();
    let _clients = [0; 2].map(|_| harness.submit(Request::new(text(1, 1000)[..500].to_vec(), 1)));
    while harness.scheduler.stats().completed == 0 {
        harness.step();
    }
    harness.flush();
    harness.replace_model();
    harness.finish();
    let stats = harness.scheduler.stats();
    assert_eq!((stats.disk_hits, stats.computed_tokens), (1, 501));
}

#[test]
fn a_request_finds_an_entry_that_another_server_writes_while_it_waits() {
    let (setup, _) = with_store(Setup { slots: 1, ..Setup::default() });
    let (mut harness, mut other) = (setup.start(), setup.start());
    other.cached(&text(1, 1000));
    other.flush();
    let _running = harness.submit(Request::new(text(2, 3000), 1));
    harness.step();
    let _waiting = harness.submit(Request::new(text(1, 1000)[..500].to_vec(), 1));
    harness.step();
    other.cached(&text(1, 1000)[..500]);
    other.flush();
    harness.finish();
    let stats = harness.scheduler.stats();
    assert_eq!((stats.disk_hits, stats.computed_tokens), (1, 3001));
}

#[test]
fn a_reply_keeps_flowing_through_a_large_restore() {
    let (setup, _) = with_store(Setup { state_len: 9 << 20, snapshots: 1, ..Setup::default() });
    let mut harness = setup.start();
    harness.cached(&text(1, 40));
    harness.flush();
    let mut harness = setup.start();
    let _stream = harness.submit(Request::new(text(2, 5), 9));
    harness.step();
    let _restored = harness.submit(Request::new(text(1, 40), 1));
    assert_eq!([harness.step(), harness.step()], [vec![(5, 1)], vec![(6, 1), (39, 1)]]);
}

#[test]
fn only_a_persistent_cache_writes_an_entry_once_it_is_quiet_and_never_twice() {
    for is_temporary in [false, true] {
        let (setup, store) = with_store(Setup::default());
        store.contents().is_temporary = is_temporary;
        let mut harness = setup.start();
        harness.cached(&text(1, 320));
        let budget = WriteBudget { bytes: 256, max_wait: Duration::MAX };
        let mut write_after = |seconds| {
            harness.now += Duration::from_secs(seconds);
            harness.with_cache(|cache, ctx| cache.write_behind(budget, ctx));
            store.contents().written.len()
        };
        let written = [1, 5, 0, 0, 0, 0, 0, 9].map(&mut write_after);
        assert_eq!(written, if is_temporary { [0; 8] } else { [0, 2, 4, 6, 8, 10, 11, 11] });
        assert_eq!(harness.scheduler.cache.next_write(), None);
    }
}

#[test]
fn a_full_disk_is_not_pestered_and_the_entry_outlives_the_model_in_ram() {
    let (setup, store) = with_store(Setup { snapshots: 256, ..Setup::default() });
    store.contents().is_full = true;
    let mut harness = setup.start();
    harness.cached(&text(1, 320));
    harness.flush();
    assert_eq!(harness.scheduler.cache.next_write(), None);
    harness.replace_model();
    assert_eq!(harness.cached(&text(1, 320)), 319);
}

#[test]
fn a_flush_into_a_small_store_keeps_the_best_conversations_whole() {
    let (setup, store) = with_store(Setup::default());
    store.contents().most_blobs = Some(50);
    let mut harness = setup.start();
    let prompts = [text(1, 900), text(2, 800), text(3, 700), text(4, 300)];
    prompts.iter().for_each(|prompt| assert_eq!(harness.cached(prompt), 0));
    harness.flush();
    assert_eq!(prompts.map(|prompt| setup.start().cached(&prompt)), [899, 0, 0, 299]);
}
