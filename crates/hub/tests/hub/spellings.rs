//! Ids as people paste and mistype them.

use riffle_hub::{Catalog, Library, Transfer, projector, pull};

use crate::mock::REPO;
use crate::*;

#[test]
fn an_address_means_what_its_id_does() {
    let (q8, spaced, part) = ("tiny-Q8_0.gguf", "old/my tiny-Q8_0.gguf", "BF16/tiny-00001-of-00002.gguf");
    let fixture = Fixture::new(&files(&[GGUF, q8, spaced, part, "BF16/tiny-00002-of-00002.gguf"]));
    for (given, variant, file) in [
        ("acme/tiny/", "", GGUF),
        (" acme/tiny\r", "", GGUF),
        ("https://huggingface.co/acme/tiny", "", GGUF),
        ("HTTP://www.HuggingFace.co/acme/tiny/?library=x#usage", "", GGUF),
        ("huggingface.co/acme/tiny/tree/main", "", GGUF),
        ("https://hf.co/acme/tiny/blob/main/README.md", "", GGUF),
        ("hf.co/acme/tiny:q8_0", ":q8_0", q8),
        ("hf://acme/tiny:Q8_0", ":Q8_0", q8),
        ("hf://acme/tiny@main/tiny-Q8_0.gguf", ":tiny-Q8_0.gguf", q8),
        ("acme/tiny:TINY-q8_0.gguf", ":TINY-q8_0.gguf", q8),
        ("https://hf.co/acme/tiny/resolve/main/tiny-Q8_0.gguf?download=true", ":tiny-Q8_0.gguf", q8),
        ("https://hf.co/acme/tiny/blob/main/old/my%20tiny-Q8_0.gguf", ":old/my tiny-Q8_0.gguf", spaced),
        ("https://hf.co/acme/tiny/tree/main/BF16", ":BF16", part),
        ("hf://acme/tiny/BF16/tiny-00002-of-00002.gguf", ":BF16/tiny-00002-of-00002.gguf", part),
    ] {
        let resolved = resolve(given, &fixture.options).unwrap();
        assert_eq!(resolved.name, format!("{REPO}{variant}"), "{given}");
        assert_eq!(resolved.path, fixture.snapshot().join(file), "{given}");
        assert_eq!(resolve(&resolved.name, &fixture.options).unwrap(), resolved);
        assert_eq!(Catalog::open(given, &fixture.options).unwrap().preview().unwrap().model, resolved);
        assert_eq!(pull(given, &[], &fixture.options, &Transfer::new(false)).unwrap(), resolved.path);
    }
    fixture.assert_fails("hf://acme/tiny/tiny-Q2_K.gguf", &["no variant tiny-Q2_K.gguf", "Q4_K_M"]);
}

#[test]
fn an_address_brings_its_revision_unless_one_is_given() {
    let mut fixture = Fixture::new(&files(&[GGUF, "mmproj-F16.gguf"]));
    fixture.hub.state().refs.insert("refs/pr/1".into(), fixture.commit.clone());
    let newest = fixture.hub.commit(&files(&[GGUF]));
    let address = "https://huggingface.co/acme/tiny/tree/refs%2Fpr%2F1";
    let resolved = resolve(address, &fixture.options).unwrap();
    assert_eq!(resolved.path, fixture.snapshot().join(GGUF));
    assert_holds(&projector(&resolved, &fixture.options).unwrap().unwrap(), "mmproj-F16.gguf");
    fixture.options.revision = Some("main".into());
    assert!(fixture.path(address).parent().unwrap().ends_with(newest));
}

#[test]
fn other_addresses_are_refused_unasked() {
    let fixture = Fixture::new(&files(&[GGUF]));
    for given in [
        &format!("{}/acme/tiny/resolve/main/{GGUF}", fixture.hub.url()),
        "https://huggingface.co/acme",
        "https://huggingface.co/datasets/acme/tiny",
        "hf://datasets/acme/tiny",
        "hf.co/acme/tiny/discussions/3",
        "hf.co/acme/..%2F..",
    ] {
        fixture.assert_fails(given, &["not the address of a model"]);
    }
    fixture.assert_fails("hf.co/acme/tiny/tree/..%2Fx", &["not a valid revision"]);
    assert_eq!(fixture.request_count(), 0);
}

#[test]
fn a_cached_repository_is_found_in_any_letter_case() {
    let fixture = Fixture::new(&files(&[GGUF, "tiny-Q8_0.gguf"]));
    let (path, requests) = (fixture.path(REPO), fixture.request_count());
    assert_eq!((fixture.path("ACME/Tiny"), fixture.request_count()), (path, requests));
    let library = Library { folder: None, ..fixture.library() };
    for given in ["ACME/Tiny:q4_k_m", "hf.co/acme/tiny:Q4_K_M"] {
        assert_eq!(library.removal(given).unwrap().paths, library.removal("acme/tiny:Q4_K_M").unwrap().paths);
    }
}

/// Tests run in the crate's folder, which has `src` and no `acme`.
#[test]
fn a_slip_below_a_folder_is_a_missing_path() {
    let fixture = Fixture::new(&files(&[GGUF]));
    for given in ["src/typo", "src/typo/", "src/typo:Q8_0"] {
        fixture.assert_fails(given, &[given, "does not exist", "hf.co/src/typo"]);
        let Err(error) = Catalog::open(given, &fixture.options) else { panic!("{given} was found") };
        assert!(error.to_string().contains("does not exist"), "{error}");
    }
    assert_eq!(fixture.request_count(), 0);
    fixture.assert_fails("hf.co/src/typo", &["src/typo was not found"]);

    fixture.path(REPO);
    fs::rename(fixture.repo(), fixture.options.cache.join("models--src--tiny")).unwrap();
    assert_holds(&fixture.path("src/tiny"), GGUF);
}
