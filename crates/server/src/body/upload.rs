//! Takes a body's bytes off the connection, within limits on size and time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use riffle_chat::Cost;

use super::json::unreadable;
use crate::error::{ApiError, Result};
use crate::hosted::Shared;

/// All the bodies in memory may together be this many of the largest.
const BODIES_AT_ONCE: usize = 4;
/// So that a small `--max-request-size` does not turn ordinary crowds away.
const LEAST_ROOM: usize = 16 << 20;
/// Larger requests cannot take this from small ones.
const SMALL_ROOM: usize = 16 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// Bytes that count towards the server's total until it is dropped.
pub struct Reservation {
    bytes: usize,
    total: Arc<AtomicUsize>,
    room: usize,
}

struct Upload(Vec<u8>, Reservation);

pub async fn collect(shared: &Shared, body: Body) -> Result<Bytes> {
    let limit = shared.settings.max_request_bytes;
    let too_large = || {
        let message =
            format!("the body is over {limit} bytes: start the server with a larger --max-request-size");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let mut upload = Upload(Vec::new(), Reservation::new(shared, 0)?);
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = tokio::time::timeout(LONGEST_PAUSE, chunks.next()).await.map_err(|_| stalled())? {
        let chunk = chunk.map_err(|error| unreadable(format!("broke off: {error}")))?;
        if upload.0.len() + chunk.len() > limit {
            return Err(too_large());
        }
        upload.1.grow(chunk.len())?;
        upload.0.extend_from_slice(&chunk);
    }
    Ok(Bytes::from_owner(upload))
}

fn stalled() -> ApiError {
    let message = format!("no more of the body came for {} s", LONGEST_PAUSE.as_secs());
    ApiError::new(StatusCode::REQUEST_TIMEOUT, "upload_stalled", message)
}

impl Reservation {
    pub fn new(shared: &Shared, bytes: usize) -> Result<Self> {
        let room = shared.settings.max_request_bytes.saturating_mul(BODIES_AT_ONCE).max(LEAST_ROOM);
        let mut reservation = Self { bytes: 0, total: Arc::clone(&shared.request_bytes), room };
        // What is larger than the room can still be served alone.
        reservation.grow(bytes.min(room)).map(|()| reservation)
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        let total = self.total.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let extra = if Cost::of_text(self.bytes) == Cost::ShortText { SMALL_ROOM } else { 0 };
        if total > self.room.saturating_add(extra) {
            let message = format!("the open requests are over {} bytes together: try again", self.room);
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "frontend_overloaded", message));
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl AsRef<[u8]> for Upload {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[tokio::test]
async fn bodies_share_their_room_and_give_it_back() {
    let size = LEAST_ROOM / BODIES_AT_ONCE;
    let shared = Shared::new(crate::Settings { max_request_bytes: size, ..Default::default() });
    let mut held = Vec::new();
    for _ in 0..BODIES_AT_ONCE {
        held.push(collect(&shared, vec![0; size].into()).await.unwrap());
    }
    assert_eq!(collect(&shared, vec![0; 1 << 20].into()).await.unwrap_err().code, "frontend_overloaded");
    assert_eq!(collect(&shared, "{}".into()).await.unwrap(), "{}");
    held.pop();
    assert_eq!(collect(&shared, vec![0; size].into()).await.unwrap().len(), size);
}
