//! Mirrors that list only a branch's files, or that name other hosts.

use riffle_hub::Catalog;

use crate::mock::{MockHub, REPO};
use crate::*;

fn mirror() -> Fixture {
    let fixture = Fixture::new(&files(&[GGUF]));
    fixture.hub.state().unlisted.push(fixture.commit.clone());
    fixture
}

#[test]
fn the_branch_is_listed_in_place_of_its_commit() {
    for no_error_codes in [false, true] {
        let fixture = mirror();
        fixture.hub.state().no_error_codes = no_error_codes;
        assert_eq!(Catalog::open(REPO, &fixture.options).unwrap().commit(), Some(&*fixture.commit));
        assert_eq!(fixture.path(REPO), fixture.snapshot().join(GGUF));
        assert_holds(&fixture.path(REPO), GGUF);
    }
}

#[test]
fn the_list_of_a_branch_that_moved_is_not_kept() {
    let fixture = mirror();
    let newer = fixture.hub.commit(&[(GGUF, weights("newer"))]);
    fixture.hub.state().refs.insert("main".into(), fixture.commit.clone());
    fixture.hub.state().push_on_listing = Some(newer);
    fixture.assert_fails(REPO, &["main moved", "run again"]);
    assert!(!fixture.repo().exists());
    assert_holds(&fixture.path(REPO), "newer");
}

#[test]
fn a_mirror_that_lists_nothing_is_blamed() {
    let fixture = mirror();
    fixture.hub.state().unlisted.push("main".into());
    fixture.assert_fails(REPO, &["not its file list", "HF_ENDPOINT"]);
}

#[test]
fn a_pinned_commit_is_listed_as_main_only_while_main_is_on_it() {
    let pinned = || {
        let mut fixture = mirror();
        fixture.options.revision = Some(fixture.commit.clone());
        fixture
    };
    assert_holds(&pinned().path(REPO), GGUF);
    let behind = pinned();
    behind.hub.commit(&[(GGUF, weights("newer"))]);
    behind.assert_fails(REPO, &["not its file list"]);
}

#[test]
fn a_mirror_is_not_left_for_a_next_page_or_a_redirected_question() {
    let (fixture, other) = (Fixture::new(&sharded_checkpoint()), MockHub::start());
    other.commit(&sharded_checkpoint());
    let location = format!("Location: {}/api/models/{REPO}/revision/main\r\n", other.url());
    fixture.hub.state().interruptions.push_back((308, location));
    fixture.assert_fails(REPO, &["redirects to another host", &other.url(), "HF_ENDPOINT"]);

    fixture.hub.state().link_origin = other.url();
    assert_holds(&fixture.path(REPO).join("tokenizer.json"), "tokenizer.json");
    assert!(other.state().requests.is_empty());
}
