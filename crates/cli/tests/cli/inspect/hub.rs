//! Against a Hub on loopback.

#[allow(dead_code, reason = "its other faults are for the tests of downloads")]
#[path = "../../../../hub/tests/hub/mock.rs"]
pub mod mock;

use tempfile::TempDir;

use super::*;
use crate::failures::assert_fails;
use crate::models::wide;
use crate::vision::put_projector;
use mock::{Fault, MockHub, REPO, sha256};

const GGUF: &str = "tiny-Q4_K_M.gguf";

pub struct Repository {
    hub: MockHub,
    cache: TempDir,
}

impl Repository {
    pub fn new(files: &[(&str, Vec<u8>)]) -> Self {
        let hub = MockHub::start();
        hub.commit(files);
        Self { hub, cache: tempfile::tempdir().unwrap() }
    }

    pub fn riffle(&self, args: &[&str]) -> Command {
        let mut command = riffle(args);
        command
            .env_remove("HF_HUB_OFFLINE")
            .env("HF_ENDPOINT", self.hub.url())
            .env("HF_HUB_CACHE", self.cache.path());
        command
    }

    pub fn inspect(&self, flags: &[&str]) -> Value {
        report(self.riffle(&["inspect", REPO]).args(flags))
    }

    fn has_cached_nothing(&self) -> bool {
        fs::read_dir(self.cache.path()).unwrap().next().is_none()
    }
}

fn bytes(model: Tiny) -> Vec<u8> {
    fs::read(&model.path).unwrap()
}

fn variants(report: &Value) -> Vec<String> {
    let rows = report["variants"].as_array().unwrap().iter();
    rows.map(|row| format!("{} {}", row["name"], row["verdict"]).replace('"', "")).collect()
}

#[test]
fn only_headers_are_fetched_and_they_tell_what_the_file_does() {
    let model = wide();
    let file = fs::read(&model.path).unwrap();
    let (repository, local) = (Repository::new(&[(GGUF, file.clone())]), inspect(&[&model.path]));
    let remote = repository.inspect(&["--sha256"]);
    for part in ["servable", "geometry", "tensors", "pairing", "template", "sampling"] {
        assert_eq!(remote[part], local[part]);
    }
    assert_eq!(remote["memory"]["weights"], local["memory"]["weights"]);
    assert_eq!(["sha256", "sha256_source"].map(|field| &remote["files"][0][field]), [&sha256(&file), "hub"]);
    let sent = repository.hub.state().sent;
    println!("{sent} bytes were sent, of {}", file.len());
    assert!(sent < file.len() / 1000 && repository.has_cached_nothing());

    // What the sockets' buffers take is sent before the hang-up is seen.
    repository.hub.state().ignores_ranges = true;
    assert_eq!(repository.inspect(&[])["tensors"], local["tensors"]);
    assert!(repository.hub.state().sent < file.len() / 4);
}

#[test]
fn a_checkpoint_and_a_projector_are_read_from_headers() {
    let read = |name: &'static str| (name, fs::read(fixture("model", &format!("vision/{name}"))).unwrap());
    let folder = Repository::new(
        &["config.json", "model.safetensors", "tokenizer.json", "chat_template.jinja"].map(read),
    );
    let (remote, local) = (folder.inspect(&["--sha256"]), inspect(&[&fixture("model", "vision")]));
    for part in ["servable", "geometry", "tensors", "pairing", "template"] {
        assert_eq!(remote[part], local[part]);
    }
    assert_eq!(remote["files"][0]["sha256"], sha256(&read("config.json").1));
    assert!(folder.hub.state().sent < read("model.safetensors").1.len() / 8);

    let model = thinking();
    let projector = fs::read(put_projector(&model, 32)).unwrap();
    let ggufs = Repository::new(&[(GGUF, bytes(model)), ("mmproj.gguf", projector)]);
    assert_eq!(ggufs.inspect(&[])["pairing"]["projector"], "mmproj.gguf");
    assert!(ggufs.has_cached_nothing());
}

#[test]
fn a_draft_on_the_hub_is_paired_from_its_header() {
    let repository = Repository::new(&[("fast.gguf", fs::read(fixture("model", "mtp/fast.gguf")).unwrap())]);
    let paired = report(&mut repository.riffle(&[
        "inspect",
        &fixture("model", "mtp/model.gguf"),
        "--draft-model",
        REPO,
    ]));
    assert_eq!(["draft", "draft_kind"].map(|field| &paired["pairing"][field]), [REPO, "fastmtp"]);
    assert!(repository.has_cached_nothing());
}

#[test]
fn the_largest_variant_that_fits_is_named() {
    let (small, mut damaged) = (bytes(tiny()), bytes(faulty()));
    damaged.resize(1 << 20, 0);
    let repository =
        Repository::new(&[(GGUF, small), ("tiny-Q8_0.gguf", damaged), ("tiny-F32.gguf", bytes(wide()))]);
    let tight = repository.inspect(&["--max-memory", "128M"]);
    assert_eq!(variants(&tight), ["F32 too large", "Q8_0 cannot be served", "Q4_K_M fits"]);
    assert!(tight["largest_that_fits"] == "Q4_K_M" && repository.hub.offsets("tiny-F32.gguf").is_empty());
    let roomy = repository.inspect(&["--max-memory", "1G"]);
    assert!(roomy["largest_that_fits"] == "F32" && variants(&roomy)[0] == "F32 fits");
}

#[test]
fn serve_refuses_before_downloading() {
    let mut padded = bytes(faulty());
    padded.resize(32 << 20, 0);
    let repository = Repository::new(&[
        (GGUF, padded),
        ("tiny-F32.gguf", bytes(wide())),
        ("tiny-cut.gguf", b"GGUF".into()),
    ]);
    for fault in FAULTS {
        assert_fails(&mut repository.riffle(&["serve", "-m", REPO]), fault);
    }
    assert_fails(
        &mut repository.riffle(&["serve", "-m", "acme/tiny:F32", "--max-memory", "64M"]),
        "does not fit",
    );
    assert_fails(
        &mut repository.riffle(&["serve", "-m", "acme/tiny:cut"]),
        ": acme/tiny/tiny-cut.gguf: the header",
    );
    assert!(repository.hub.state().sent < 1 << 20 && repository.has_cached_nothing());

    let package = Repository::new(&[("manifest.json", b"{}".into()), ("target/layer-0.bin", vec![0])]);
    assert_fails(&mut package.riffle(&["serve", "-m", REPO]), "unsloth/Qwen3.8-27B-GGUF");
}

#[test]
fn serve_goes_ahead_when_it_cannot_check_and_a_cached_model_takes_no_request() {
    let file = bytes(tiny());
    for refuses_ranges in [true, false] {
        let repository = Repository::new(&[(GGUF, file.clone()), ("tiny-Q8_0.gguf", vec![0; 1 << 20])]);
        repository.hub.state().ignores_ranges = true;
        repository.hub.fail(GGUF, refuses_ranges.then_some(Fault::Status(416)));
        let log = Server::start(&mut repository.riffle(&["serve", "-m", REPO])).log.clone();
        assert_eq!(log.contains("checked only once it is downloaded"), refuses_ranges, "{log}");

        let requests = repository.hub.state().requests.len();
        let cached = repository.inspect(&["--sha256"]);
        assert_eq!(variants(&cached), ["Q8_0 fits by size", "Q4_K_M fits"]);
        assert!(cached["servable"] == true && cached["files"][0]["sha256_source"] == "computed");
        drop(Server::start(&mut repository.riffle(&["serve", "-m", REPO])));
        assert_eq!(repository.hub.state().requests.len(), requests);

        let mut flipped = file.clone();
        *flipped.last_mut().unwrap() ^= 1;
        fs::write(repository.cache.path().join("models--acme--tiny/blobs").join(sha256(&file)), flipped)
            .unwrap();
        assert_mentions(&repository.inspect(&["--sha256"])["reasons"], &["is damaged"]);
    }
}

#[test]
fn a_wait_for_a_rate_limit_is_shown() {
    let repository = Repository::new(&[(GGUF, bytes(tiny()))]);
    repository.hub.state().interruptions.push_back((429, "Retry-After: 1\r\n".into()));
    let outcome = finish(&mut repository.riffle(&["pull", REPO]), "");
    assert_mentions(outcome.stderr, &["is limiting requests (HTTP 429); waiting 1 s"]);
    assert_eq!(outcome.code, Some(0));
}
