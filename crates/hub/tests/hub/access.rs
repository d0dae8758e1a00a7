//! Tokens, gates, and what a server is not trusted with.

use serde_json::json;

use crate::mock::{Fault, MockHub, REPO};
use crate::*;

#[test]
fn a_gated_repository_says_how_to_gain_access() {
    for no_error_codes in [false, true] {
        let mut fixture = Fixture::new(&files(&[GGUF]));
        fixture.hub.state().gate = Some("good".into());
        fixture.hub.state().no_error_codes = no_error_codes;
        let page = format!("request access at {}/{REPO}", fixture.hub.url());
        fixture.assert_fails(REPO, &["is gated", &page, "set HF_TOKEN"]);
        fixture.options.token = Some("other".into());
        fixture.assert_fails(REPO, &["is gated", &page, "check that HF_TOKEN"]);
        fixture.options.token = Some("good".into());
        assert_holds(&fixture.path(REPO), GGUF);
    }
}

#[test]
fn hashes_hidden_by_a_gate_are_reported_as_the_gate() {
    let fixture = Fixture::new(&files(&[GGUF]));
    fixture.hub.state().gate = Some("good".into());
    fixture.hub.state().edit_tree_item = Some(|item| item["lfs"]["oid"] = json!("*".repeat(64)));
    fixture.assert_fails(REPO, &["is gated"]);
}

#[test]
fn the_token_follows_redirects_only_within_the_hub() {
    let mut fixture = Fixture::new(&files(&[GGUF]));
    fixture.options.token = Some("secret".into());
    let cdn = MockHub::start();
    cdn.commit(&files(&[GGUF]));
    cdn.fail(GGUF, [Fault::CutHalfway]);
    let redirects = [String::new(), cdn.url(), cdn.url()];
    fixture.hub.fail(GGUF, redirects.map(Fault::RedirectTo));

    assert_holds(&fixture.path(REPO), GGUF);
    assert_eq!(cdn.offsets(GGUF), [0, WEIGHT_BYTES / 2]);
    assert!(cdn.state().requests.iter().all(|request| request.authorization.is_none()));
    let bearer = Some("Bearer secret".to_owned());
    assert!(fixture.hub.state().requests.iter().all(|request| request.authorization == bearer));
}

#[test]
fn unknown_repositories_and_revisions_are_named() {
    let mut fixture = Fixture::new(&files(&[GGUF]));
    fixture.assert_fails("acme/other", &["acme/other was not found", "HF_TOKEN"]);
    fixture.options.revision = Some("v9".into());
    fixture.assert_fails(REPO, &["no revision v9"]);
    assert!(!fixture.options.cache.exists());
}

#[test]
fn bad_settings_are_refused_before_any_request() {
    let mut fixture = Fixture::new(&files(&[GGUF]));
    for model in ["", "tiny", "acme/tiny:", "acme/tiny:Q 4", "acme/a--b", "acme/..", "a\nb/c"] {
        fixture.assert_fails(model, &["OWNER/REPO[:VARIANT]"]);
    }
    fixture.options.token = Some("two\nlines".into());
    fixture.assert_fails(REPO, &["check HF_TOKEN"]);
    fixture.options.endpoint = "mirror".into();
    fixture.assert_fails(REPO, &["HF_ENDPOINT"]);
    fixture.options.revision = Some("../main".into());
    fixture.assert_fails(REPO, &["not a valid revision"]);
    assert_eq!(fixture.request_count(), 0);
}

#[test]
fn names_from_the_server_cannot_leave_the_cache() {
    let fixture = Fixture::new(&files(&["../../../../out.gguf"]));
    fixture.assert_fails(REPO, &["holds no model"]);

    let absolute = fixture.temp.path().join("out.gguf");
    fixture.hub.commit(&files(&[absolute.to_str().unwrap()]));
    fixture.assert_fails(REPO, &["holds no model"]);

    let shard = "../../../../out.safetensors";
    let index = json!({"weight_map": {"a": shard}}).to_string().into_bytes();
    fixture.hub.commit(&[files(&["config.json", shard]), vec![(INDEX, index)]].concat());
    fixture.assert_fails(REPO, &["out.safetensors", "missing"]);

    fixture.hub.commit(&files(&[GGUF]));
    fixture.hub.state().edit_tree_item = Some(|item| item["lfs"]["oid"] = json!("../../../out"));
    fixture.assert_fails(REPO, &["checksum is malformed"]);

    assert_eq!(entries(fixture.temp.path()), ["cache"]);
}
