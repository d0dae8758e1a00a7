//! Counts the memory of the requests that are open, so that the queue is bounded by their size.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A request's own records, and its connection's buffers.
const REQUEST_BYTES: usize = 48 << 10;
/// A token's id, and its share of its page's key or, in a prediction, its flag.
const TOKEN_BYTES: usize = 5;

#[derive(Default)]
pub struct QueueMemory(Arc<AtomicUsize>);

/// One request's share, given back when it is dropped.
pub struct Reservation {
    bytes: usize,
    total: Arc<AtomicUsize>,
}

impl QueueMemory {
    pub fn reserve(&self, tokens: usize) -> Reservation {
        let bytes = REQUEST_BYTES + tokens * TOKEN_BYTES;
        self.0.fetch_add(bytes, Relaxed);
        Reservation { bytes, total: Arc::clone(&self.0) }
    }

    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}
