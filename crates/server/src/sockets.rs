//! Accepts connections and prepares them for streaming.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::connect_info::Connected;
use axum::serve::{IncomingStream, Listener};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Sleep, sleep};

/// A client that takes no byte for this long is dropped. Its reply would keep its model loaded for ever.
const LONGEST_STALL: Duration = Duration::from_secs(120);

pub struct Sockets(TcpListener);

impl Sockets {
    /// Needs a running runtime.
    pub fn new(listener: std::net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener).map(Self)
    }
}

impl Listener for Sockets {
    type Io = Socket;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Socket, SocketAddr) {
        let (socket, peer) = Listener::accept(&mut self.0).await;
        // Nagle's algorithm would hold tokens back. This fails only if the peer has already gone.
        socket.set_nodelay(true).ok();
        (Socket { stream: socket, patience: LONGEST_STALL, stall: None }, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

pub struct Socket {
    stream: TcpStream,
    patience: Duration,
    /// Runs while a write has to wait.
    stall: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, out)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { stream, patience, stall } = &mut *self;
        let written = Pin::new(stream).poll_write(context, bytes);
        if written.is_ready() {
            *stall = None;
            return written;
        }
        let stall = stall.get_or_insert_with(|| Box::pin(sleep(*patience)));
        stall.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// The address at which a connection reached this machine.
#[derive(Clone, Copy)]
pub struct LocalAddress(pub Option<IpAddr>);

impl Connected<IncomingStream<'_, Sockets>> for LocalAddress {
    fn connect_info(stream: IncomingStream<'_, Sockets>) -> Self {
        Self(stream.io().stream.local_addr().ok().map(|address| address.ip().to_canonical()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn accepted_sockets_send_at_once() {
        let mut sockets = Sockets::new(std::net::TcpListener::bind("127.0.0.1:0").unwrap()).unwrap();
        let _client = std::net::TcpStream::connect(sockets.local_addr().unwrap()).unwrap();
        assert!(sockets.accept().await.0.stream.nodelay().unwrap());
    }

    #[tokio::test]
    async fn a_client_that_stops_reading_is_dropped() {
        let mut sockets = Sockets::new(std::net::TcpListener::bind("127.0.0.1:0").unwrap()).unwrap();
        let _client = std::net::TcpStream::connect(sockets.local_addr().unwrap()).unwrap();
        let mut socket = Socket { patience: Duration::from_millis(20), ..sockets.accept().await.0 };
        let error = loop {
            let write = std::future::poll_fn(|context| Pin::new(&mut socket).poll_write(context, &[0; 4096]));
            if let Err(error) = write.await {
                break error;
            }
        };
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }
}
