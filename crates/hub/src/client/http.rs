//! GET requests: through the right proxy, with the token kept to the Hub, waiting when the server asks.

use std::time::Duration;

use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

use super::rate_limit::{RateLimitBackoff, asked_wait};
use super::redirect;
use crate::{Error, Options, Proxies, Transfer};

pub(super) type Response = ureq::http::Response<ureq::Body>;

const MOST_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A limit on silence, not on the whole transfer, which can take hours.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Http {
    agent: Agent,
    endpoint: Url,
    token: Option<String>,
    proxies: Proxies,
    /// Shows a rate limit's wait, and can cancel it. With `None`, a rate limit is an error at once.
    pub transfer: Option<Transfer>,
}

/// The bytes of a file from `from` on, and before `end`.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub from: u64,
    pub end: Option<u64>,
}

impl Http {
    pub fn new(options: &Options, whole_request_timeout: Option<Duration>) -> Result<Self, Error> {
        let endpoint = Url::parse(options.endpoint.trim_end_matches('/'))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| Error::InvalidEndpoint(options.endpoint.clone()))?;
        if options.token.as_ref().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::InvalidToken);
        }
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but compiles far sooner")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider.into())
            .root_certs(RootCerts::PlatformVerifier)
            .build();
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .user_agent(concat!("riffle/", env!("CARGO_PKG_VERSION")))
            // Byte ranges count the stored file, not a compressed form of it.
            .accept_encoding("identity")
            .tls_config(tls)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(READ_TIMEOUT))
            .timeout_global(whole_request_timeout)
            .build();
        Ok(Self {
            agent: config.new_agent(),
            endpoint,
            token: options.token.clone(),
            proxies: options.proxies.clone(),
            transfer: whole_request_timeout.is_none().then(|| Transfer::new(false)),
        })
    }

    /// The endpoint followed by `segments`, each escaped.
    pub fn url<'a>(&self, segments: impl Iterator<Item = &'a str>) -> Url {
        let mut url = self.endpoint.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(segments);
        url
    }

    /// Gets a span of a file, or without one an answer of the API. `what` names the request in errors.
    pub fn get(&self, url: &Url, span: Option<Span>, what: &str) -> Result<Response, Error> {
        let mut waits = RateLimitBackoff::default();
        loop {
            // Each try starts at the endpoint, since a CDN's link may expire during a wait.
            let (response, last) = self.follow(url, span, what)?;
            let (status, wait) = (response.status().as_u16(), asked_wait(response.headers()));
            let is_link = last != *url && (last.origin() != url.origin() || last.query().is_some());
            let is_link = is_link && span.is_some() && header(&response, "x-error-code").is_none();
            match status {
                429 => {}
                503 if wait.is_some() => {}
                400 | 401 | 403 | 404 | 410 if is_link => {
                    let reason = format!("the link has expired or was refused (HTTP {status})");
                    return Err(self.failure_at(&last, what, reason));
                }
                _ => return Ok(response),
            }
            drop(response);
            let host = self.route(&last);
            let Some((transfer, pause)) = self.transfer.as_ref().zip(waits.next(wait)) else {
                return Err(Error::RateLimited {
                    what: what.to_owned(),
                    host,
                    status,
                    wait,
                    had_token: self.has_token(),
                });
            };
            transfer.wait(pause, &format!("{host} is limiting requests (HTTP {status})"))?;
        }
    }

    /// The answer after any redirects, and the address that gave it.
    fn follow(&self, url: &Url, span: Option<Span>, what: &str) -> Result<(Response, Url), Error> {
        let mut url = url.clone();
        for _ in 0..=MOST_REDIRECTS {
            let response = self.send(&url, span, what)?;
            let Some(location) = header(&response, "location").filter(|_| response.status().is_redirection())
            else {
                return Ok((response, url));
            };
            let target = url.join(location).map_err(|error| self.bad_answer(what, error))?;
            let host = target.origin().ascii_serialization();
            url = redirect::follow(&self.endpoint, &url, target, span.is_some())
                .ok_or_else(|| self.bad_answer(what, format!("it redirects to another host, {host}")))?;
        }
        Err(self.bad_answer(what, "too many redirects"))
    }

    /// The token goes to the endpoint's exact scheme, host and port (a renamed repository redirects there)
    /// and nowhere else (large files redirect to a CDN).
    fn send(&self, url: &Url, span: Option<Span>, what: &str) -> Result<Response, Error> {
        let proxy = self.proxies.choose(url)?.map(|chosen| chosen.proxy);
        let mut request = self.agent.get(url.as_str()).config().proxy(proxy).build();
        if let Some(token) = self.token.as_ref().filter(|_| url.origin() == self.endpoint.origin()) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if let Some(Span { from, end }) = span.filter(|span| span.from > 0 || span.end.is_some()) {
            let last = end.map(|end| (end - 1).to_string()).unwrap_or_default();
            request = request.header("range", format!("bytes={from}-{last}"));
        }
        request.call().map_err(|error| self.failure_at(url, what, error))
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// The endpoint without any password it carries.
    pub fn host(&self) -> String {
        self.endpoint.origin().ascii_serialization()
    }

    /// A failure that another try may cure.
    pub fn failure(&self, what: &str, reason: impl ToString) -> Error {
        self.failure_at(&self.endpoint, what, reason)
    }

    pub fn bad_answer(&self, what: &str, reason: impl ToString) -> Error {
        Error::BadAnswer {
            what: what.to_owned(),
            host: self.route(&self.endpoint),
            reason: reason.to_string(),
        }
    }

    fn failure_at(&self, url: &Url, what: &str, reason: impl ToString) -> Error {
        Error::Network { what: what.to_owned(), host: self.route(url), reason: reason.to_string() }
    }

    /// The host and any proxy on the way to it, for messages. It has no password and no signed query.
    fn route(&self, url: &Url) -> String {
        let host = url.origin().ascii_serialization();
        match self.proxies.choose(url) {
            Ok(Some(proxy)) => format!("{host} through the proxy {proxy}"),
            _ => host,
        }
    }
}

pub(super) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
