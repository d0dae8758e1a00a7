//! How the pages are served. What they do is tested in a browser, by `e2e/browser/run`.

use std::fs;
use std::path::Path;

use riffle_server::ServerSettings;

use crate::harness::Server;

/// The route and text of each file under `folder`.
fn files(folder: &Path, prefix: &str) -> Vec<(String, String)> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap).flat_map(|entry| {
        let route = format!("{prefix}/{}", entry.file_name().to_str().unwrap());
        let route = match route.as_str() {
            _ if entry.path().is_dir() => return files(&entry.path(), &route),
            "/assets/chat/index.html" => "/",
            "/assets/dashboard/index.html" => "/dashboard",
            other => other,
        };
        vec![(route.to_owned(), fs::read_to_string(entry.path()).unwrap())]
    });
    entries.collect()
}

#[test]
fn every_file_is_embedded_and_served_under_the_policy_without_the_key() {
    let server =
        Server::with_settings(ServerSettings { api_key: Some("secret".into()), ..ServerSettings::default() });
    let files = files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("web"), "/assets");
    assert!(files.iter().any(|(route, _)| route == "/"));
    for (route, text) in files {
        let response = server.get(&route);
        assert_eq!(response.status, 200, "{route}");
        assert!(!response.header("content-type").unwrap().starts_with("text/plain"), "{route}");
        let policy = response.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'; script-src 'self';"), "{policy}");
        assert_eq!(response.body(200), text, "{route}");
    }
    for route in ["/assets/absent.js", "/assets/../v1/models", "/v1/models"] {
        assert_eq!(server.get(route).status, 401, "{route}");
    }
}
