use riffle_server::ServerSettings;

use crate::harness::{ROUTES, Server};
use crate::http::Headers;

fn status(server: &Server, headers: &Headers) -> u16 {
    server.call("GET /v1/models", headers, b"").status
}

fn with_key() -> ServerSettings {
    ServerSettings { api_key: Some("secret".into()), ..ServerSettings::default() }
}

#[test]
fn without_a_key_set_any_key_passes() {
    assert_eq!(
        status(&Server::with_settings(ServerSettings::default()), &[("authorization", "Bearer any")]),
        200
    );
}

#[test]
fn every_key_sent_must_be_right() {
    let server = Server::with_settings(with_key());
    let (bearer, plain) = (("authorization", "Bearer secret"), ("x-api-key", "secret"));
    for right in [&[bearer][..], &[plain], &[bearer, plain], &[("authorization", "bearer secret")]] {
        assert_eq!(status(&server, right), 200, "{right:?}");
    }
    for key in ["", "secre", "secrets", "Secret"] {
        assert_eq!(status(&server, &[("authorization", &format!("Bearer {key}"))]), 401, "{key}");
        assert_eq!(status(&server, &[bearer, ("x-api-key", key)]), 401, "{key}");
    }
    assert_eq!(status(&server, &[("authorization", "Basic secret")]), 401);
}

#[test]
fn only_health_and_ready_need_no_key() {
    let server = Server::with_settings(with_key());
    assert_eq!(["/health", "/ready", "/v1/models"].map(|route| server.get(route).status), [200, 200, 401]);
    for route in ROUTES.into_iter().chain(["/tokenize", "/detokenize"]) {
        let response = server.call(&format!("POST {route}"), &[], b"");
        assert_eq!(response.header("www-authenticate"), Some("Bearer"));
        assert_eq!(response.json(401)["error"]["type"], "authentication_error");
    }
}

#[test]
fn a_host_must_be_local_or_allowed() {
    let server = Server::with_settings(ServerSettings {
        allowed_hosts: vec!["box.test".into()],
        ..ServerSettings::default()
    });
    for host in ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000", "box.test:8000"] {
        assert_eq!(status(&server, &[("host", host)]), 200, "{host}");
    }
    for host in ["other.test", "localhost.other.test", "127.0.0.1.other.test", "192.0.2.1", ""] {
        let error = server.call("GET /health", &[("host", host)], b"").json(403);
        assert!(error["error"]["message"].as_str().unwrap().contains("--allowed-host"), "{host}");
    }
}

#[test]
fn an_origin_must_be_the_servers_own_or_allowed() {
    let allowed_origins = vec!["https://app.test".into()];
    let server = Server::with_settings(ServerSettings { allowed_origins, ..ServerSettings::default() });
    for origin in [&format!("http://{}", server.address), "https://app.test"] {
        let response = server.call("GET /v1/models", &[("origin", origin)], b"");
        assert_eq!((response.status, response.header("access-control-allow-origin")), (200, Some(origin)));
    }
    for origin in ["https://other.test", "http://app.test", "http://127.0.0.1:1", "null"] {
        let response = server.call("GET /v1/models", &[("origin", origin)], b"");
        assert_eq!(response.header("access-control-allow-origin"), None);
        assert!(response.json(403)["error"]["message"].as_str().unwrap().contains("--allowed-origin"));
    }
}

#[test]
fn a_star_allows_anything() {
    let any = vec!["*".to_owned()];
    let settings =
        ServerSettings { allowed_hosts: any.clone(), allowed_origins: any, ..ServerSettings::default() };
    assert_eq!(
        status(&Server::with_settings(settings), &[("host", "a.test"), ("origin", "https://b.test")]),
        200
    );
}

#[test]
fn a_preflight_needs_an_allowed_origin_but_no_key() {
    let server = Server::with_settings(ServerSettings {
        allowed_origins: vec!["https://app.test".into()],
        ..with_key()
    });
    let preflight = |origin| {
        let headers = [("origin", origin), ("access-control-request-headers", "authorization")];
        server.call("OPTIONS /v1/chat/completions", &headers, b"")
    };
    let allowed = preflight("https://app.test");
    assert_eq!(
        (allowed.status, allowed.header("access-control-allow-headers")),
        (204, Some("authorization"))
    );
    assert_eq!(preflight("https://other.test").status, 403);
}
