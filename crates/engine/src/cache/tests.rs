//! The cache at an agent's context length, driven directly, since a fake model's steps would take most of the time.

use std::fs;
use std::time::Duration;

use riffle_model::Capacity;

use super::{BlockTable, KvCache, Restored};
use crate::step_context::StepContext;
use crate::test_rng::TestRng;
use crate::testing::{FakeModel, chaotic_logits};
use crate::{Disk, DiskSettings, Settings};

const TURNS: usize = 50;
const MESSAGE: usize = 1700;
const REPLY: usize = 300;

/// Starts a request, and returns its table and how many of its tokens were cached.
fn start(cache: &mut KvCache, prompt: &[u32], ctx: &mut StepContext) -> (BlockTable, usize) {
    let mut table = BlockTable::new(prompt.to_vec(), Vec::new(), Vec::new(), Some(b""));
    let hit = cache.find(&mut table);
    cache.allocate(&mut table, 0, hit, ctx).unwrap();
    if table.is_restoring() {
        assert!(matches!(cache.restore(&mut table, 0, usize::MAX, ctx), Restored::Wholly));
    }
    (table, hit.len)
}

/// The blobs and the files of a conversation of 100,000 tokens that is written to disk after every turn.
fn blobs_and_files(state_len: usize, rewrites_replies: bool) -> (u64, usize) {
    let folder = tempfile::tempdir().unwrap();
    let capacity = Capacity { rows: 1, outputs: 1, pages: 4096, slots: 1, speculative_rows: 0 };
    let model = &mut FakeModel::new(1, capacity, chaotic_logits).with_state_len(state_len);
    let ctx = &mut StepContext { model, now: Duration::ZERO };
    let open = |ctx: &StepContext| {
        let (directory, namespace) = (folder.path().into(), [1; 32]);
        let disk = Disk::persistent(DiskSettings { directory, namespace, max_bytes: Some(1 << 28) }).unwrap();
        (KvCache::new(ctx.model, &Settings { disk: Some(disk.clone()), ..Settings::default() }), disk)
    };
    let (mut cache, _) = open(ctx);
    let (mut rng, mut history, mut cached) = (TestRng::new(1), Vec::new(), 0);
    for _ in 0..TURNS {
        history.extend(rng.tokens(MESSAGE, 1 << 20));
        let (mut table, resumed) = start(&mut cache, &history, ctx);
        table.advance(history.len() - 1 - resumed);
        cache.save_if_due(&mut table, 0, ctx);
        let reply = rng.tokens(REPLY, 1 << 20);
        reply.iter().for_each(|&token| table.push(token));
        assert!(cache.grow(&mut table, ctx));
        table.advance(REPLY);
        cache.free(&mut table, 0, true, ctx);
        cache.flush(Duration::MAX, || false, ctx);
        cached = history.len() - 1 + if rewrites_replies { 0 } else { REPLY };
        history.extend(if rewrites_replies { rng.tokens(REPLY, 1 << 20) } else { reply });
    }
    drop(cache);

    let (mut cache, disk) = open(ctx);
    assert_eq!((history.len(), start(&mut cache, &history, ctx).1), (100_000, cached));
    (disk.stats().entries, fs::read_dir(folder.path().join("01".repeat(32))).unwrap().count())
}

#[test]
fn a_conversation_of_100k_tokens_takes_a_few_files_a_turn_and_is_restored_from_them() {
    // Without state, with state, and with a client that rewrites replies.
    let counts =
        [(0, false), (4, false), (4, true)].map(|(state, rewrites)| blobs_and_files(state, rewrites));
    // The full pages take 49 files, and each entry one more.
    assert_eq!(counts, [(3224, 49 + TURNS), (3324, 49 + 2 * TURNS), (3765, 198)]);
}
