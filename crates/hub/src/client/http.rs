//! GET requests, with the token kept to the Hub.

use std::time::Duration;

use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

use crate::{Error, Options};

pub(super) type Response = ureq::http::Response<ureq::Body>;

const MOST_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A limit on silence, not on the whole transfer, which can take hours.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Http {
    agent: Agent,
    endpoint: Url,
    token: Option<String>,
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
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("riffle/", env!("CARGO_PKG_VERSION")))
            // Byte ranges count the stored file, not a compressed form of it.
            .accept_encoding("identity")
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(READ_TIMEOUT))
            .timeout_global(whole_request_timeout)
            .build();
        Ok(Self { agent: config.new_agent(), endpoint, token: options.token.clone() })
    }

    /// The endpoint followed by `segments`, each escaped.
    pub fn url<'a>(&self, segments: impl Iterator<Item = &'a str>) -> Url {
        let mut url = self.endpoint.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(segments);
        url
    }

    /// Gets `url` from byte `from` on, and before `end`; `what` names it in errors.
    ///
    /// Redirects are followed here so that the token goes to the endpoint's exact scheme, host and port
    /// (a renamed repository redirects there) and nowhere else (large files redirect to a CDN).
    pub fn get(&self, url: &Url, from: u64, end: Option<u64>, what: &str) -> Result<Response, Error> {
        let mut url = url.clone();
        for _ in 0..=MOST_REDIRECTS {
            let mut request = self.agent.get(url.as_str());
            if let Some(token) = self.token.as_ref().filter(|_| url.origin() == self.endpoint.origin()) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if from > 0 || end.is_some() {
                let last = end.map(|end| (end - 1).to_string()).unwrap_or_default();
                request = request.header("range", format!("bytes={from}-{last}"));
            }
            let response = request.call().map_err(|error| self.failure(what, error))?;
            match header(&response, "location").filter(|_| response.status().is_redirection()) {
                Some(location) => url = url.join(location).map_err(|error| self.bad_answer(what, error))?,
                None => return Ok(response),
            }
        }
        Err(self.bad_answer(what, "too many redirects"))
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
        Error::Network { what: what.to_owned(), host: self.host(), reason: reason.to_string() }
    }

    pub fn bad_answer(&self, what: &str, reason: impl ToString) -> Error {
        Error::BadAnswer { what: what.to_owned(), host: self.host(), reason: reason.to_string() }
    }
}

pub(super) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
