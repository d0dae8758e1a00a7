//! HTTP to an engine on its private port, one connection a request.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use axum::body::{Body, Bytes};
use axum::http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::task::AbortHandle;

use crate::dialect::random_id;

/// The limit on a buffered response, or on one line of a stream.
pub const MAX_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub key: String,
}

/// Dropping the response disconnects, which is how an engine learns that a request is cancelled.
pub struct UpstreamResponse {
    pub status: StatusCode,
    body: Incoming,
    _connection: Connection,
}

struct Connection(AbortHandle);

impl Endpoint {
    /// If another program takes the port before the engine does, the engine fails to start.
    pub fn random() -> io::Result<Self> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let key = random_id("") + &random_id("");
        Ok(Self { address, key })
    }

    /// A POST if there is a body, else a GET.
    pub async fn send(&self, route: &str, body: Option<Bytes>) -> io::Result<UpstreamResponse> {
        let socket = TokioIo::new(TcpStream::connect(self.address).await?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(socket).await.map_err(io::Error::other)?;
        let connection = Connection(tokio::spawn(connection).abort_handle());
        let request = Request::builder()
            .method(if body.is_some() { Method::POST } else { Method::GET })
            .uri(route)
            .header(header::HOST, self.address.to_string())
            .header(header::AUTHORIZATION, format!("Bearer {}", self.key))
            .header(header::CONTENT_TYPE, "application/json")
            .body(Body::from(body.unwrap_or_default()))
            .map_err(io::Error::other)?;
        let (head, body) = sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
        Ok(UpstreamResponse { status: head.status, body, _connection: connection })
    }

    pub async fn get(&self, route: &str) -> Option<Value> {
        let response = self.send(route, None).await.ok().filter(|response| response.status.is_success())?;
        response.json().await.ok()
    }
}

impl UpstreamResponse {
    pub async fn json(self) -> io::Result<Value> {
        let bytes = Limited::new(self.body, MAX_BYTES).collect().await.map_err(io::Error::other)?;
        Ok(serde_json::from_slice(&bytes.to_bytes())?)
    }

    /// `None` at the end, or if the connection broke. Nothing is lost if the wait is abandoned.
    pub async fn bytes(&mut self) -> Option<Bytes> {
        Some(self.body.frame().await?.ok()?.into_data().unwrap_or_default())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.abort();
    }
}
