//! How a client cancels a request that it has submitted.

use std::sync::{Arc, OnceLock};

/// Dropping the handle cancels its request within one step, and the request's sink is then dropped.
#[must_use = "dropping the handle cancels its request"]
#[derive(Debug)]
pub struct RequestHandle {
    pub(crate) cancel_reason: Arc<OnceLock<CancelReason>>,
}

/// Why a client wants no more events.
#[derive(Debug)]
pub(crate) enum CancelReason {
    Satisfied,
    Cancelled,
}

impl RequestHandle {
    /// Ends the request as dropping the handle does, but counts it as completed: the client has all it
    /// wanted.
    pub fn finish(self) {
        _ = self.cancel_reason.set(CancelReason::Satisfied);
    }
}

impl Drop for RequestHandle {
    fn drop(&mut self) {
        _ = self.cancel_reason.set(CancelReason::Cancelled);
    }
}
