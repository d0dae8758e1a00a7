//! Points on their way to and from a fake disk.

use std::time::Duration;

use super::rig::{Plan, join, marked, text};
use crate::Request;
use crate::cache::Effort;
use crate::cache::memory_store::MemoryStore;

fn with_store(plan: Plan) -> (Plan, MemoryStore) {
    let store = MemoryStore::default();
    (Plan { store: Some(store.clone()), ..plan }, store)
}

#[test]
fn a_restart_resumes_at_the_exact_point_even_if_the_state_has_many_parts() {
    for state_len in [4, 1_100_000] {
        let (plan, _) = with_store(Plan { state_len, ..Plan::default() });
        let mut rig = plan.start();
        let turn = rig.serve(marked(text(1, 1000), &[300], 30)).tokens;
        rig.flush();
        let others = [text(1, 1000), join(&turn, &text(2, 9)), join(&turn[..310], &[0; 50])];
        assert_eq!(others.map(|prompt| plan.start().cached(&prompt)), [999, 1029, 300]);
    }
}

#[test]
fn a_model_without_state_resumes_from_disk_to_the_page() {
    let (plan, _) = with_store(Plan { state_len: 0, ..Plan::default() });
    let mut rig = plan.start();
    let turn = rig.serve(Request::new(text(1, 1000), 30)).tokens;
    rig.flush();
    let others = [join(&turn, &text(2, 9)), join(&turn[..310], &[0; 50])];
    assert_eq!(others.map(|prompt| plan.start().cached(&prompt)), [1029, 288]);
}

#[test]
fn whichever_blob_is_lost_or_damaged_the_deepest_whole_point_is_used() {
    let (plan, store) = with_store(Plan::default());
    let (mut rig, request) = (plan.start(), || marked(text(1, 200), &[100], 5));
    let expected = rig.serve(request()).tokens;
    rig.flush();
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
            let served = plan.start().serve(request());
            assert_eq!(served.tokens, expected);
            resumed.push(served.cached);
        }
        resumed.sort_unstable();
        // Three pages serve both points. The deeper has four more and a state; the other, one and a state.
        assert_eq!(resumed, [0, 0, 0, 100, 100, 100, 100, 100, 199, 199]);
    }
}

#[test]
fn an_evicted_conversation_comes_back_from_disk_through_bounded_staging() {
    for (state_len, snapshots, pages) in [(4, 1, 999), (4, 64, 50), (0, 0, 50)] {
        let (plan, store) = with_store(Plan { state_len, snapshots, pages, ..Plan::default() });
        store.contents().is_temporary = true;
        let mut rig = plan.start();
        let prompts = [text(1, 1200), text(2, 1500), text(1, 1200)];
        let cached = prompts.map(|prompt| rig.cached(&prompt));
        assert_eq!(cached, [0, 0, 1199]);
        assert_eq!((rig.scheduler.stats().disk_hits, store.contents().most_queued_bytes), (1, 128));
    }
}

#[test]
fn requests_for_the_same_point_on_disk_restore_it_once() {
    let (plan, _) = with_store(Plan::default());
    let mut rig = plan.start();
    rig.cached(&text(1, 1000));
    rig.flush();
    let mut rig = plan.start();
    let _clients = [0; 3].map(|_| rig.submit(Request::new(text(1, 1000), 5)));
    rig.finish();
    let stats = rig.scheduler.stats();
    assert_eq!((stats.hits, stats.disk_hits, stats.computed_tokens), (3, 1, 3));
}

#[test]
fn a_reply_keeps_flowing_through_a_large_restore() {
    let (plan, _) = with_store(Plan { state_len: 9 << 20, snapshots: 1, ..Plan::default() });
    let mut rig = plan.start();
    rig.cached(&text(1, 40));
    rig.flush();
    let mut rig = plan.start();
    let _stream = rig.submit(Request::new(text(2, 5), 9));
    rig.step();
    let _restored = rig.submit(Request::new(text(1, 40), 1));
    assert_eq!([rig.step(), rig.step()], [vec![(5, 1)], vec![(6, 1), (39, 1)]]);
}

#[test]
fn only_a_persistent_cache_writes_a_point_once_it_is_quiet_and_never_twice() {
    for is_temporary in [false, true] {
        let (plan, store) = with_store(Plan::default());
        store.contents().is_temporary = is_temporary;
        let mut rig = plan.start();
        rig.cached(&text(1, 320));
        let effort = Effort { bytes: 256, patience: Duration::MAX };
        let mut write_after = |seconds| {
            rig.now += Duration::from_secs(seconds);
            rig.with_cache(|cache, world| cache.write_behind(effort, world));
            store.contents().written.len()
        };
        let written = [1, 5, 0, 0, 0, 0, 0, 9].map(&mut write_after);
        assert_eq!(written, if is_temporary { [0; 8] } else { [0, 2, 4, 6, 8, 10, 11, 11] });
        assert_eq!(rig.scheduler.cache.next_write(), None);
    }
}

#[test]
fn a_full_disk_is_not_pestered_and_the_point_outlives_the_model_in_ram() {
    let (plan, store) = with_store(Plan { snapshots: 256, ..Plan::default() });
    store.contents().is_full = true;
    let mut rig = plan.start();
    rig.cached(&text(1, 320));
    rig.flush();
    assert_eq!(rig.scheduler.cache.next_write(), None);
    rig.replace_model();
    assert_eq!(rig.cached(&text(1, 320)), 319);
}

#[test]
fn a_flush_into_a_small_store_keeps_the_best_conversations_whole() {
    let (plan, store) = with_store(Plan::default());
    store.contents().most_blobs = Some(50);
    let mut rig = plan.start();
    let prompts = [text(1, 900), text(2, 800), text(3, 700), text(4, 300)];
    prompts.iter().for_each(|prompt| assert_eq!(rig.cached(prompt), 0));
    rig.flush();
    assert_eq!(prompts.map(|prompt| plan.start().cached(&prompt)), [899, 0, 0, 299]);
}
