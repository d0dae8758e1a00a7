//! Downloads through HTTP and SOCKS proxies on loopback.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::mock::{Fault, MockHub, REPO};
use crate::*;

/// Speaks CONNECT and SOCKS 5, and joins every client to one mock, whatever host it names.
struct MockProxy {
    address: String,
    /// The target and credentials of each connection.
    seen: Arc<Mutex<Vec<String>>>,
}

impl MockProxy {
    /// Without a mock it hangs up on every client.
    fn start(to: Option<&MockHub>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, seen) = (listener.local_addr().unwrap().to_string(), Arc::new(Mutex::new(Vec::new())));
        let (log, upstream) = (Arc::clone(&seen), to.map(|hub| hub.url().replace("http://", "")));
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (request, consent) =
                    if take(&mut client, 1) == [5] { socks(&mut client) } else { connect(&mut client) };
                log.lock().unwrap().push(request);
                if let Some(upstream) = &upstream {
                    client.write_all(consent).unwrap();
                    let server = TcpStream::connect(upstream).unwrap();
                    relay(&client, &server);
                    relay(&server, &client);
                }
            }
        });
        Self { address, seen }
    }

    fn first_request(&self) -> Option<String> {
        self.seen.lock().unwrap().first().cloned()
    }
}

fn take(client: &mut TcpStream, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    client.read_exact(&mut bytes).unwrap();
    bytes
}

fn counted(client: &mut TcpStream) -> String {
    let count = take(client, 1)[0];
    String::from_utf8(take(client, count.into())).unwrap()
}

fn connect(client: &mut TcpStream) -> (String, &'static [u8]) {
    let mut head = b"C".to_vec();
    while !head.ends_with(b"\r\n\r\n") {
        head.extend(take(client, 1));
    }
    (String::from_utf8(head).unwrap(), b"HTTP/1.1 200 OK\r\n\r\n")
}

/// RFC 1928, and RFC 1929 for the password.
fn socks(client: &mut TcpStream) -> (String, &'static [u8]) {
    let has_password = counted(client).contains('\x02');
    client.write_all(&[5, if has_password { 2 } else { 0 }]).unwrap();
    let mut credentials = String::new();
    if has_password {
        take(client, 1);
        credentials = format!("{}:{}@", counted(client), counted(client));
        client.write_all(&[1, 0]).unwrap();
    }
    let host = match take(client, 4)[3] {
        3 => counted(client),
        _ => Ipv4Addr::from(<[u8; 4]>::try_from(take(client, 4)).unwrap()).to_string(),
    };
    take(client, 2);
    (format!("SOCKS {credentials}{host}"), &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])
}

fn relay(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write)));
}

fn proxies(variables: &[(&str, String)]) -> Proxies {
    Proxies::from_variables(|name| {
        variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.clone())
    })
}

#[test]
fn a_model_comes_through_each_kind_of_proxy() {
    for (prefix, host, expected) in [
        ("", "127.0.0.1", "CONNECT 127.0.0.1:"),
        ("http://me:p%40ss@", "127.0.0.1", "Proxy-Authorization: Basic bWU6cEBzcw=="),
        ("socks5://", "127.0.0.1", "SOCKS 127.0.0.1"),
        ("socks5h://me:p%40ss@", "localhost", "SOCKS me:p@ss@localhost"),
    ] {
        let mut fixture = Fixture::new(&files(&[GGUF]));
        let proxy = MockProxy::start(Some(&fixture.hub));
        fixture.options.endpoint = fixture.hub.url().replace("127.0.0.1", host);
        fixture.options.proxies = proxies(&[("all_proxy", format!("{prefix}{}", proxy.address))]);
        assert_holds(&fixture.path(REPO), GGUF);
        let seen = proxy.seen.lock().unwrap();
        assert!(seen.len() == fixture.request_count() && seen[0].contains(expected), "{seen:?}");
    }
}

#[test]
fn https_proxy_wins_over_all_proxy_and_errors_name_it_without_its_password() {
    let mut fixture = Fixture::new(&files(&[GGUF]));
    let (own, general) = (MockProxy::start(None), MockProxy::start(None));
    fixture.options.proxies = proxies(&[
        ("https_proxy", format!("http://me:secret@{}", own.address)),
        ("all_proxy", format!("socks5://me:secret@{}", general.address)),
    ]);
    for (scheme, named, unused) in [
        ("https:", format!("http://{} (https_proxy)", own.address), Some(&general)),
        ("http:", format!("socks5://{} (all_proxy)", general.address), None),
    ] {
        fixture.options.endpoint = fixture.hub.url().replace("http:", scheme);
        let error = format!("{} {:?}", resolve(REPO, &fixture.options).unwrap_err(), fixture.options);
        assert!(
            error.contains(&format!("through the proxy {named}")) && !error.contains("secret"),
            "{error}"
        );
        assert_eq!(unused.and_then(MockProxy::first_request), None);
    }
    assert!(own.first_request().is_some() && general.first_request().is_some());
    assert_eq!(fixture.request_count(), 0);
}

#[test]
fn the_proxy_is_chosen_again_after_a_redirect() {
    let (mut fixture, cdn) = (Fixture::new(&files(&[GGUF])), MockHub::start());
    cdn.commit(&files(&[GGUF]));
    fixture.hub.fail(GGUF, [Fault::RedirectTo(cdn.url().replace("127.0.0.1", "localhost"))]);
    let proxy = MockProxy::start(Some(&cdn));
    fixture.options.proxies =
        proxies(&[("http_proxy", proxy.address.clone()), ("no_proxy", "127.0.0.0/8".into())]);
    assert_holds(&fixture.path(REPO), GGUF);
    let seen = proxy.seen.lock().unwrap();
    assert!(seen.len() == 1 && seen[0].starts_with("CONNECT localhost:"), "{seen:?}");
}
