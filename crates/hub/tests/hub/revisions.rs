//! Listing and removing what was downloaded at other revisions than `main`.

use riffle_hub::Error;

use crate::mock::REPO;
use crate::*;

const V1: &str = "https://huggingface.co/acme/tiny/tree/v1";

/// `v1` is a tag on the first commit.
fn tagged(names: &[&str]) -> Fixture {
    let fixture = Fixture::new(&files(names));
    fixture.hub.state().refs.insert("v1".into(), fixture.commit.clone());
    fixture
}

#[test]
fn an_address_removes_its_own_revision_and_no_other() {
    for contents in [weights(GGUF), weights("newer")] {
        let fixture = tagged(&[GGUF]);
        fixture.hub.commit(&[(GGUF, contents.clone())]);
        let main = fixture.pull(REPO, &[]).unwrap();
        assert!(matches!(fixture.library().removal(V1), Err(Error::NotInLibrary(_))));

        let old = fixture.pull(V1, &[]).unwrap();
        assert_eq!(
            (fixture.ids(), fixture.extras()),
            (vec![REPO.to_owned()], vec!["hf://acme/tiny@v1".to_owned()])
        );
        fixture.remove(V1);
        assert!(!old.exists() && fs::read(&main).unwrap() == contents);
        assert_eq!(entries(&fixture.repo().join("blobs")).len(), 1);

        fixture.pull(V1, &[]).unwrap();
        fixture.remove(REPO);
        assert_holds(&old, GGUF);
        fixture.remove(&fixture.extras()[0]);
        assert!(!fixture.repo().exists());
    }
}

#[test]
fn a_revision_that_shares_mains_copy_is_not_removed() {
    let fixture = tagged(&[GGUF]);
    assert_eq!(fixture.pull(REPO, &[]).unwrap(), fixture.pull(V1, &[]).unwrap());
    assert!(fixture.extras().is_empty());
    for address in [V1, &format!("hf://{REPO}@{}", fixture.commit)] {
        assert!(matches!(fixture.library().removal(address), Err(Error::SameCopy { id, .. }) if id == REPO));
    }
}

#[test]
fn main_takes_its_earlier_copies_with_it_but_not_a_tags() {
    let fixture = tagged(&[GGUF]);
    let tags = fixture.pull(V1, &[]).unwrap();
    let mut paths = vec![fixture.pull(REPO, &[]).unwrap()];
    for contents in ["second", "third"] {
        fixture.hub.commit(&[(GGUF, weights(contents))]);
        paths.push(fixture.pull(REPO, &[]).unwrap());
    }
    fixture.remove(REPO);
    assert_eq!(Vec::from_iter(paths.iter().map(|path| path.exists())), [true, false, false]);
    assert_holds(&tags, GGUF);
}

#[test]
fn every_revision_is_listed_under_an_address_that_resolves_and_removes() {
    let mut fixture = tagged(&[GGUF, "tiny-Q8_0.gguf"]);
    let first = fixture.commit.clone();
    let pull_request = fixture.hub.commit(&files(&[GGUF, "tiny-Q8_0.gguf"]));
    fixture.hub.state().refs.insert("refs/pr/1".into(), pull_request);
    for revision in ["refs/pr/1", &first] {
        fixture.options.revision = Some(revision.into());
        fixture.pull(REPO, &[GGUF, "tiny-Q8_0.gguf"]).unwrap();
    }
    (fixture.options.revision, fixture.options.offline) = (None, true);
    let both = |revision: &str| ["Q4_K_M", "Q8_0"].map(|variant| format!("hf://{REPO}@{revision}/{variant}"));
    assert_eq!(fixture.extras(), [both("refs%2Fpr%2F1"), both(&first)].concat());
    let vague = fixture.library().removal(&format!("hf://{REPO}@{first}"));
    assert!(matches!(vague, Err(Error::AmbiguousName { names, .. }) if names == both(&first)));
    for id in fixture.extras() {
        let path = fixture.path(&id);
        fixture.remove(&id);
        assert!(!path.exists(), "{id}");
    }
    assert!(!fixture.repo().exists());
}

#[test]
fn a_commit_that_was_pulled_by_name_is_listed_and_outlasts_main() {
    let fixture = Fixture::new(&files(&[GGUF]));
    let address = format!("hf://{REPO}@{}", fixture.commit);
    fixture.pull(REPO, &[]).unwrap();
    let pinned = fixture.pull(&address, &[]).unwrap();
    fixture.hub.commit(&[(GGUF, weights("newer"))]);
    let newer = fixture.pull(REPO, &[]).unwrap();
    assert_eq!(fixture.extras(), [address]);
    fixture.remove(REPO);
    assert!(!newer.exists());
    assert_holds(&pinned, GGUF);
}
