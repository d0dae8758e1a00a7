//! One connection's socket, prepared for streaming.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

use super::idleness::Idleness;

/// A client that takes no byte for this long is dropped. Its reply would keep its model loaded for ever.
const LONGEST_STALL: Duration = Duration::from_secs(120);

pub struct Socket {
    stream: TcpStream,
    stall_timeout: Duration,
    /// Runs while a write has to wait.
    stall: Option<Pin<Box<Sleep>>>,
    idleness: Arc<Idleness>,
}

impl Socket {
    pub fn new(stream: TcpStream, idleness: Arc<Idleness>) -> Self {
        // Nagle's algorithm would hold tokens back. This fails only if the peer has already gone.
        stream.set_nodelay(true).ok();
        Self { stream, stall_timeout: LONGEST_STALL, stall: None, idleness }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, out)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { stream, stall_timeout, stall, idleness } = &mut *self;
        let written = Pin::new(stream).poll_write(context, bytes);
        idleness.set_has_unsent(written.is_pending());
        if written.is_ready() {
            *stall = None;
            return written;
        }
        let stall = stall.get_or_insert_with(|| Box::pin(sleep(*stall_timeout)));
        stall.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn pair() -> (Socket, TcpStream) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (Socket::new(listener.accept().await.unwrap().0, Idleness::new()), client)
    }

    #[tokio::test]
    async fn accepted_sockets_send_at_once() {
        assert!(pair().await.0.stream.nodelay().unwrap());
    }

    #[tokio::test]
    async fn a_client_that_stops_reading_is_dropped_but_is_not_idle() {
        let (mut socket, _client) = pair().await;
        socket.stall_timeout = Duration::from_millis(20);
        let error = loop {
            let write = std::future::poll_fn(|context| Pin::new(&mut socket).poll_write(context, &[0; 4096]));
            if let Err(error) = write.await {
                break error;
            }
        };
        assert_eq!((error.kind(), socket.idleness.since()), (io::ErrorKind::TimedOut, None));
    }
}
