//! Accepts connections, and closes those that are idle: after a time, when file descriptors run
//! short, and when the server stops.

mod idleness;
mod socket;

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::{Instant, timeout};
use tower::ServiceExt;

use idleness::Idleness;
use socket::Socket;

/// How long a request's head may take, counted from the connection's start or its last reply.
const LONGEST_IDLE: Duration = Duration::from_secs(30);
/// A connection that has been idle for less probably has a request on its way.
const SHORTEST_IDLE: Duration = Duration::from_millis(250);
/// How long a half-sent request has to arrive, once the server is stopping.
const IDLE_WHILE_DRAINING: Duration = Duration::from_secs(1);
const SWEEP: Duration = Duration::from_millis(25);
const MAX_CONNECTIONS: u64 = 8192;
/// The most descriptors to keep for models, the disk cache and child processes.
const RESERVED_DESCRIPTORS: u64 = 1024;

/// The two ends of a request's connection.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub local: Option<IpAddr>,
    pub peer: IpAddr,
}

#[derive(Default)]
struct OpenConnections {
    tasks: JoinSet<()>,
    connections: HashMap<Id, (AbortHandle, Arc<Idleness>)>,
}

/// Serves until `draining` turns true and the last connection has closed.
pub async fn serve(
    listener: std::net::TcpListener,
    router: Router,
    mut draining: watch::Receiver<bool>,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let (mut listener, mut open, most) =
        (TcpListener::from_std(listener)?, OpenConnections::default(), most_connections()?);
    let for_tasks = draining.clone();
    let accepting = async {
        loop {
            let (stream, peer) = Listener::accept(&mut listener).await;
            open.forget_closed();
            while open.connections.len() >= most {
                open.close_idlest(SHORTEST_IDLE).await;
            }
            let idleness = Idleness::new();
            let task =
                serve_connection(stream, peer, router.clone(), Arc::clone(&idleness), for_tasks.clone());
            let task = open.tasks.spawn(task);
            open.connections.insert(task.id(), (task, idleness));
        }
    };
    tokio::select! {
        () = accepting => {}
        _ = draining.wait_for(|&draining| draining) => {}
    }
    drop(listener);
    while !open.connections.is_empty() {
        open.close_idlest(IDLE_WHILE_DRAINING).await;
    }
    Ok(())
}

/// Raises the process's limit on descriptors as far as is useful and allowed. A shell on macOS sets 256.
fn most_connections() -> io::Result<usize> {
    let descriptors = rlimit::increase_nofile_limit(MAX_CONNECTIONS + RESERVED_DESCRIPTORS)?;
    Ok((descriptors - RESERVED_DESCRIPTORS.min(descriptors / 4)).min(MAX_CONNECTIONS) as usize)
}

impl OpenConnections {
    fn forget_closed(&mut self) {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.connections.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
        }
    }

    /// Closes the connection that has been idle longest, if that is `least` or more. Either way waits a
    /// moment for a connection to close.
    async fn close_idlest(&mut self, least: Duration) {
        let idle = self.connections.values().filter_map(|(task, idleness)| Some((idleness.since()?, task)));
        if let Some((since, task)) = idle.min_by_key(|&(since, _)| since)
            && Instant::now() >= since + least
        {
            task.abort();
        }
        if let Ok(Some(ended)) = timeout(SWEEP, self.tasks.join_next_with_id()).await {
            self.connections.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    peer: SocketAddr,
    router: Router,
    idleness: Arc<Idleness>,
    mut draining: watch::Receiver<bool>,
) {
    let local = stream.local_addr().ok().map(|address| address.ip().to_canonical());
    let addresses = Addresses { local, peer: peer.ip().to_canonical() };
    let socket = TokioIo::new(Socket::new(stream, Arc::clone(&idleness)));
    let answer = service_fn(move |request: Request<Incoming>| {
        let mut request = request.map(|body| idleness.watch_request(body));
        request.extensions_mut().insert(addresses);
        let (response, idleness) = (router.clone().oneshot(request), Arc::clone(&idleness));
        async { Ok::<_, Infallible>(response.await?.map(|body| idleness.watch_reply(body))) }
    });
    let mut builder = http1::Builder::new();
    let mut connection = pin!(
        builder.timer(TokioTimer::new()).header_read_timeout(LONGEST_IDLE).serve_connection(socket, answer)
    );
    // A connection's errors are its client's doing, and there is nobody left to tell.
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = draining.wait_for(|&draining| draining) => {}
    }
    connection.as_mut().graceful_shutdown();
    drop(connection.await);
}

#[tokio::test(start_paused = true)]
async fn idle_and_half_sent_connections_are_closed_in_time() {
    use std::io::{Read, Write};

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, draining) = (listener.local_addr().unwrap(), watch::Sender::new(false));
    let sent = ["", "GET / HTTP/1.1\r\nHost: loc", "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"];
    let mut clients = sent.map(|sent| {
        let mut client = std::net::TcpStream::connect(address).unwrap();
        client.write_all(sent.as_bytes()).and_then(|()| client.set_nonblocking(true)).unwrap();
        client
    });
    tokio::spawn(serve(listener, Router::new(), draining.subscribe()));
    let mut closed_after = async |seconds| {
        for _ in 0..seconds {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        clients.each_mut().map(|client| client.read_to_end(&mut Vec::new()).is_ok())
    };
    assert_eq!(closed_after(25).await, [false; 3]);
    assert_eq!(closed_after(15).await, [true; 3]);
}
