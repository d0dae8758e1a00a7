//! Which files a repository's id brings down.

use crate::mock::REPO;
use crate::*;

#[test]
fn only_the_chosen_variant_is_downloaded() {
    let fixture = Fixture::new(&files(&[GGUF, "tiny-Q8_0.gguf", "mmproj-Q8_0.gguf", "config.json"]));
    let resolved = resolve("acme/tiny:q8_0", &fixture.options).unwrap();
    assert_eq!(resolved.name, "acme/tiny:q8_0");
    assert_eq!(resolved.path, fixture.snapshot().join("tiny-Q8_0.gguf"));
    assert_eq!(entries(&fixture.snapshot()), ["tiny-Q8_0.gguf"]);
    // The default does not depend on what happens to be cached.
    assert_holds(&fixture.path(REPO), GGUF);
}

#[test]
fn an_unknown_or_missing_variant_lists_the_choices() {
    let fixture = Fixture::new(&files(&["tiny-Q5_K_M.gguf", "tiny-Q8_0.gguf", "tiny-mmproj-F16.gguf"]));
    fixture.assert_fails("acme/tiny:F16", &["no variant F16", ": Q5_K_M, Q8_0"]);
    fixture.assert_fails(REPO, &["acme/tiny:VARIANT", ": Q5_K_M, Q8_0"]);
}

#[test]
fn a_sole_model_needs_no_variant() {
    let fixture = Fixture::new(&files(&["my model #1.gguf", "mmproj-F16.gguf"]));
    assert_holds(&fixture.path(REPO), "my model #1.gguf");
}

#[test]
fn a_split_comes_whole_and_resolves_to_its_first_part() {
    let parts = ["BF16/tiny-BF16-00001-of-00002.gguf", "BF16/tiny-BF16-00002-of-00002.gguf"];
    let fixture = Fixture::new(&files(&[GGUF, parts[0], parts[1], "tiny-Q8_0-00001-of-00002.gguf"]));
    assert_eq!(fixture.path("acme/tiny:bf16"), fixture.snapshot().join(parts[0]));
    for part in parts {
        assert_holds(&fixture.snapshot().join(part), part);
    }
    fixture.assert_fails("acme/tiny:Q8_0", &["tiny-Q8_0-00002-of-00002.gguf", "missing"]);
}

#[test]
fn a_checkpoint_brings_only_what_serving_needs() {
    let unneeded = files(&["README.md", "onnx/model.onnx", "onnx/config.json", "consolidated.safetensors"]);
    let fixture = Fixture::new(&[sharded_checkpoint(), unneeded].concat());
    assert_eq!(fixture.path(REPO), fixture.snapshot());
    let mut needed: Vec<_> = sharded_checkpoint().into_iter().map(|(name, _)| name).collect();
    needed.sort();
    assert_eq!(entries(&fixture.snapshot()), needed);
    fixture.assert_fails("acme/tiny:Q8_0", &["no variants", ":Q8_0"]);
}

#[test]
fn a_checkpoint_wins_over_gguf_unless_a_variant_is_named() {
    let fixture = Fixture::new(&files(&["config.json", "model.safetensors", GGUF]));
    assert_eq!(entries(&fixture.path(REPO)), ["config.json", "model.safetensors"]);
    assert_holds(&fixture.path("acme/tiny:Q4_K_M"), GGUF);
}
