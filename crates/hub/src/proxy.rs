//! Which proxy a request goes through, by curl's rules.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use ureq::{Proxy, ProxyProtocol};
use url::{Host, Url};

use crate::Error;

/// The proxy variables. The default has none, so every connection is direct.
#[derive(Clone, Default)]
pub struct Proxies {
    http: Option<Variable>,
    https: Option<Variable>,
    no_proxy: String,
}

#[derive(Clone)]
struct Variable {
    name: &'static str,
    value: String,
}

/// A request's proxy. Displays as its address without credentials, and the variable that named it.
pub(crate) struct ChosenProxy {
    pub proxy: Proxy,
    variable: &'static str,
}

impl Proxies {
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let first = |names: &[&'static str]| {
            names.iter().find_map(|&name| {
                Some(Variable { name, value: lookup(name).filter(|value| !value.is_empty())? })
            })
        };
        Self {
            // Not `HTTP_PROXY`, which a request's `Proxy` header sets in a CGI program.
            http: first(&["http_proxy", "all_proxy", "ALL_PROXY"]),
            https: first(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
            no_proxy: first(&["no_proxy", "NO_PROXY"]).map(|list| list.value).unwrap_or_default(),
        }
    }

    /// A proxy that is named and cannot be used is an error, never a direct connection.
    pub(crate) fn choose(&self, url: &Url) -> Result<Option<ChosenProxy>, Error> {
        let variable = if url.scheme() == "https" { &self.https } else { &self.http };
        let Some(Variable { name, value }) = variable.as_ref().filter(|_| !self.exempts(url)) else {
            return Ok(None);
        };
        Ok(Some(ChosenProxy { proxy: parse(value).ok_or(Error::InvalidProxy(name))?, variable: name }))
    }

    fn exempts(&self, url: &Url) -> bool {
        let mut entries = self.no_proxy.split([',', ' ', '\t']).filter(|entry| !entry.is_empty());
        self.no_proxy == "*"
            || entries.any(|entry| match url.host() {
                Some(Host::Domain(name)) => is_in_domain(name, entry),
                Some(Host::Ipv4(address)) => is_in_network(address.into(), entry),
                Some(Host::Ipv6(address)) => is_in_network(address.into(), entry),
                None => false,
            })
    }
}

fn is_in_domain(name: &str, domain: &str) -> bool {
    let subdomain = name.trim_end_matches('.').strip_suffix(&domain.trim_matches('.').to_lowercase());
    subdomain.is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
}

fn is_in_network(address: IpAddr, entry: &str) -> bool {
    entry.parse() == Ok(address) || entry.parse::<IpNet>().is_ok_and(|network| network.contains(&address))
}

fn parse(value: &str) -> Option<Proxy> {
    let given = Proxy::new(value).ok()?;
    // After an unescaped `/` or `#` in a password, the credentials would be taken for the address and shown.
    if value.matches('@').count() != given.uri().authority()?.as_str().matches('@').count() {
        return None;
    }
    let usual_port = if given.protocol() == ProxyProtocol::Https { 443 } else { 1080 };
    let mut proxy = Proxy::builder(given.protocol())
        .host(given.host())
        .port(given.uri().port_u16().unwrap_or(usual_port));
    if let Some(user) = given.username() {
        proxy = proxy.username(user).password(given.password().unwrap_or_default());
    }
    proxy.build().ok()
}

impl fmt::Display for ChosenProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { proxy, variable } = self;
        let scheme = proxy.protocol().to_string().to_lowercase();
        write!(f, "{scheme}://{}:{} ({variable})", proxy.host(), proxy.port())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(variables: &str, url: &str) -> String {
        let lookup = |name: &str| {
            variables.split(';').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(String::from)
        };
        match Proxies::from_variables(lookup).choose(&url.parse().unwrap()) {
            Ok(chosen) => chosen.map_or("direct".into(), |chosen| chosen.to_string()),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_schemes_own_variable_comes_before_all_proxy() {
        let (secure, plain) = ("https://hub.test", "http://hub.test");
        for (variables, url, expected) in [
            ("https_proxy=http://a:1;all_proxy=socks5://b:2", secure, "http://a:1 (https_proxy)"),
            ("https_proxy=http://a:1;all_proxy=socks5://b:2", plain, "socks5://b:2 (all_proxy)"),
            ("HTTPS_PROXY=b:2;https_proxy=a:80", secure, "http://a:80 (https_proxy)"),
            ("https_proxy=;HTTPS_PROXY=a;all_proxy=b", secure, "http://a:1080 (HTTPS_PROXY)"),
            ("ALL_PROXY=socks5h://me:secret@[::1]/", secure, "socks5h://[::1]:1080 (ALL_PROXY)"),
            ("http_proxy=https://a", plain, "https://a:443 (http_proxy)"),
            ("http_proxy=a:1", secure, "direct"),
            ("HTTP_PROXY=a:1", plain, "direct"),
        ] {
            assert_eq!(choice(variables, url), expected, "{variables}");
        }
    }

    #[test]
    fn no_proxy_lists_domains_addresses_and_networks() {
        for (list, host, is_direct) in [
            ("*", "hub.test", true),
            ("other, HUB.test", "hub.test", true),
            ("hub.test", "cdn.hub.test.", true),
            (".hub.test", "hub.test:8443", true),
            ("hub.test", "github.test", false),
            ("cdn.hub.test", "hub.test", false),
            ("127.0.0.0/8", "127.1.2.3", true),
            ("127.0.0.0/24", "127.1.2.3", false),
            ("0.0.1", "127.0.0.1", false),
            ("::1", "[::1]", true),
        ] {
            let chosen = choice(&format!("all_proxy=a:1;no_proxy={list}"), &format!("https://{host}"));
            assert_eq!(chosen == "direct", is_direct, "{list} {host}");
        }
    }

    #[test]
    fn an_unusable_proxy_is_refused_without_showing_its_password() {
        for value in
            ["ftp://me:secret@a", "http://me:secret @a", "http://secret:1/2@a", "http://secret:1#2@a"]
        {
            let error = choice(&format!("https_proxy={value};all_proxy=b"), "https://hub.test");
            assert!(error.starts_with("https_proxy is not") && !error.contains("secret"), "{error}");
        }
    }
}
