//! Accepts connections and prepares them for streaming.

use std::io;
use std::net::{IpAddr, SocketAddr};

use axum::extract::connect_info::Connected;
use axum::serve::{IncomingStream, Listener};
use tokio::net::{TcpListener, TcpStream};

pub struct Sockets(TcpListener);

impl Sockets {
    /// Needs a running runtime.
    pub fn new(listener: std::net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener).map(Self)
    }
}

impl Listener for Sockets {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        let (socket, peer) = Listener::accept(&mut self.0).await;
        // Nagle's algorithm would hold tokens back. This fails only if the peer has already gone.
        socket.set_nodelay(true).ok();
        (socket, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// The address at which a connection reached this machine.
#[derive(Clone, Copy)]
pub struct LocalAddress(pub Option<IpAddr>);

impl Connected<IncomingStream<'_, Sockets>> for LocalAddress {
    fn connect_info(stream: IncomingStream<'_, Sockets>) -> Self {
        Self(stream.io().local_addr().ok().map(|address| address.ip().to_canonical()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn accepted_sockets_send_at_once() {
        let mut sockets = Sockets::new(std::net::TcpListener::bind("127.0.0.1:0").unwrap()).unwrap();
        let _client = std::net::TcpStream::connect(sockets.local_addr().unwrap()).unwrap();
        assert!(sockets.accept().await.0.nodelay().unwrap());
    }
}
