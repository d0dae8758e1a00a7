//! Tells whether a connection is only waiting for its client to send a request, or the rest of one.
//! Closing such a connection loses no work.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, Incoming, SizeHint};
use tokio::time::Instant;

use crate::lock;

pub struct Idleness {
    since: Mutex<Option<Instant>>,
    /// The end of a reply may wait for the client after its body has been dropped.
    has_unsent: AtomicBool,
}

impl Idleness {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { since: Mutex::new(Some(Instant::now())), has_unsent: AtomicBool::new(false) })
    }

    /// When the connection became idle. `None` while the server has work to do for it.
    pub fn since(&self) -> Option<Instant> {
        lock(&self.since).filter(|_| !self.has_unsent.load(Relaxed))
    }

    pub fn set_has_unsent(&self, has_unsent: bool) {
        self.has_unsent.store(has_unsent, Relaxed);
    }

    fn set_since(&self, since: Option<Instant>) {
        *lock(&self.since) = since;
    }

    /// Called when a request's head has arrived.
    pub fn watch_request(self: &Arc<Self>, body: Incoming) -> Body {
        self.set_since(None);
        Body::new(RequestBody { body, first_wait: None, idleness: Arc::clone(self) })
    }

    pub fn watch_reply(self: Arc<Self>, body: Body) -> Body {
        self.set_since(None);
        Body::new(ReplyBody { body, idleness: self })
    }
}

struct RequestBody {
    body: Incoming,
    /// Idleness is counted from here, so that a trickle of bytes does not renew it.
    first_wait: Option<Instant>,
    idleness: Arc<Idleness>,
}

struct ReplyBody {
    body: Body,
    idleness: Arc<Idleness>,
}

type Next<E> = Poll<Option<Result<Frame<Bytes>, E>>>;

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Next<Self::Error> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        let since = frame.is_pending().then(|| *self.first_wait.get_or_insert_with(Instant::now));
        self.idleness.set_since(since);
        frame
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl HttpBody for ReplyBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Next<Self::Error> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for ReplyBody {
    fn drop(&mut self) {
        self.idleness.set_since(Some(Instant::now()));
    }
}
