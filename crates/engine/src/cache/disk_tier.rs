//! How entries are laid out as blobs, and the memory that moving them may take.
//!
//! An entry's blobs are its pages in order, then its state in parts. Parts keep every copy short and
//! the staging small, however large the state.

use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use riffle_ops::PAGE_TOKENS;

use super::block_hashes::state_key;
use crate::disk::Key;
use crate::{Disk, ModelFiles, Settings};

const PART_BYTES: usize = 2 << 20;
const MAX_STAGING_BYTES: usize = 64 << 20;
const MAX_READERS: usize = 4;
/// Two blobs being read and two waiting to be written keep a disk busy.
const USUAL_STAGED_BLOBS: usize = 4;

/// Enough for [`Settings::staging_bytes`], given the sizes of a page and of a snapshot.
pub fn staging_bytes(page_bytes: usize, state_bytes: usize) -> usize {
    USUAL_STAGED_BLOBS * largest_blob(page_bytes, state_bytes)
}

fn largest_blob(page_bytes: usize, state_bytes: usize) -> usize {
    page_bytes.max(state_bytes.min(PART_BYTES))
}

/// How much writing may be done before the engine must get back to its requests.
#[derive(Clone, Copy)]
pub struct WriteBudget {
    pub bytes: usize,
    /// The time that may be spent waiting for the store's queue to drain.
    pub max_wait: Duration,
}

impl WriteBudget {
    pub const NONE: Self = Self { bytes: 0, max_wait: Duration::ZERO };
}

pub enum BlobContent {
    Page(usize),
    State(Range<usize>),
}

pub struct DiskTier {
    pub store: Disk,
    files: Option<Arc<dyn ModelFiles>>,
    page_bytes: usize,
    state_bytes: usize,
    /// The most bytes that may wait to be written.
    window: usize,
    /// One for each thread that reads.
    buffers: Vec<Vec<u8>>,
}

impl DiskTier {
    pub fn new(store: Disk, page_bytes: usize, state_bytes: usize, settings: &Settings) -> Self {
        let blob = largest_blob(page_bytes, state_bytes);
        let budget = settings.staging_bytes.unwrap_or((settings.snapshot_bytes / 8).min(MAX_STAGING_BYTES));
        let blobs = (budget / blob).max(2);
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let readers = cores.min(MAX_READERS).min(blobs / 2);
        let (window, buffers) = ((blobs - readers) * blob, vec![Vec::new(); readers]);
        Self { store, files: settings.files.clone(), page_bytes, state_bytes, window, buffers }
    }

    pub fn staging_bytes(&self) -> usize {
        self.window + self.buffers.len() * largest_blob(self.page_bytes, self.state_bytes)
    }

    pub fn shrink(&mut self) {
        self.buffers.fill(Vec::new());
    }

    pub fn has(&self, key: &Key) -> bool {
        self.store.contains(key)
    }

    /// Refuses once a model's file has changed: committing a step reads weights after that step's own check.
    pub fn put(&self, key: Key, bytes: Vec<u8>, after: Option<Key>) -> bool {
        self.files.as_ref().is_none_or(|files| files.check().is_ok()) && self.store.put(key, bytes, after)
    }

    /// Always true of a model without state.
    pub fn has_state(&self, prefix: &Key) -> bool {
        (0..self.state_bytes.div_ceil(PART_BYTES)).all(|part| self.has(&state_key(prefix, part)))
    }

    /// How many blobs an entry of `len` tokens has.
    pub fn blobs(&self, len: usize) -> usize {
        len.div_ceil(PAGE_TOKENS) + self.state_bytes.div_ceil(PART_BYTES)
    }

    /// `key` gives the hash of so many of the entry's first tokens.
    pub fn blob(&self, key: impl Fn(usize) -> Key, len: usize, index: usize) -> (Key, BlobContent) {
        let Some(part) = index.checked_sub(len.div_ceil(PAGE_TOKENS)) else {
            return (key(len.min((index + 1) * PAGE_TOKENS)), BlobContent::Page(index));
        };
        let bytes = part * PART_BYTES..self.state_bytes.min((part + 1) * PART_BYTES);
        (state_key(&key(len), part), BlobContent::State(bytes))
    }

    pub fn size(&self, blob: &BlobContent) -> usize {
        match blob {
            BlobContent::Page(_) => self.page_bytes,
            BlobContent::State(bytes) => bytes.len(),
        }
    }

    /// Charges a write to `budget`. False if the budget is spent, or the store's queue is too long.
    pub fn charge_write(&self, bytes: usize, budget: &mut WriteBudget) -> bool {
        let has_room = || self.store.queued_bytes() + bytes <= self.window;
        if budget.bytes > 0 && !has_room() && !budget.max_wait.is_zero() {
            let began = Instant::now();
            self.store.flush(budget.max_wait);
            budget.max_wait = budget.max_wait.saturating_sub(began.elapsed());
        }
        let may_write = budget.bytes > 0 && has_room();
        budget.bytes = if may_write { budget.bytes.saturating_sub(bytes) } else { 0 };
        may_write
    }

    /// Hands each blob to `take`, in any order, from several threads. False if any is unreadable.
    pub fn read(&mut self, blobs: &[(Key, BlobContent)], take: impl Fn(&BlobContent, &[u8]) + Sync) -> bool {
        let mut buffers = std::mem::take(&mut self.buffers);
        let (next, is_whole) = (AtomicUsize::new(0), AtomicBool::new(true));
        let work = |buffer: &mut Vec<u8>| {
            while let Some((key, blob)) = blobs.get(next.fetch_add(1, Relaxed)) {
                if !is_whole.load(Relaxed) || !self.store.read(key, buffer) || buffer.len() != self.size(blob)
                {
                    return is_whole.store(false, Relaxed);
                }
                take(blob, buffer);
            }
        };
        thread::scope(|scope| {
            let (own, others) = buffers.split_at_mut(1);
            // If a thread cannot be started, the rest do its share.
            for buffer in others.iter_mut().take(blobs.len() / 2) {
                drop(thread::Builder::new().spawn_scoped(scope, || work(buffer)));
            }
            work(&mut own[0]);
        });
        self.buffers = buffers;
        is_whole.into_inner()
    }
}
