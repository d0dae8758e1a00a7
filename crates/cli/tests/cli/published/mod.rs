//! The 27B and its published draft: when the draft is downloaded, and what it and the tower may cost.

mod files;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::inspect::hub::mock::MockHub;
use crate::server::Server;
use crate::{finish, riffle};

const DRAFT: &str = "incoai/Qwen3.8-27B-DFlash2";
const COMMIT: &str = "015e795645c74b1a0eeef3b570031fb62e769bc5";
const MODEL: &str = "acme/large";

/// A cache that holds the model, and a Hub that has only the draft.
struct Fixture {
    hub: MockHub,
    cache: TempDir,
    /// The model, named as a local file.
    path: String,
}

impl Fixture {
    fn new() -> Self {
        let (hub, cache) = (MockHub::start(), tempfile::tempdir().unwrap());
        let (repo, commit) = (cache.path().join("models--acme--large"), "b".repeat(40));
        let path = repo.join(format!("snapshots/{commit}/large.gguf"));
        files::write(&files::model(), &path);
        fs::create_dir(repo.join("refs")).unwrap();
        fs::write(repo.join("refs/main"), commit).unwrap();
        hub.state().repo = Some(DRAFT);
        Self { hub, cache, path: path.to_str().unwrap().to_owned() }
    }

    /// The branch has since moved on to something that is no draft.
    fn with_small_draft_on_the_hub() -> Self {
        let (fixture, file) = (Self::new(), tempfile::NamedTempFile::new().unwrap());
        files::write(&files::small_draft(), file.path());
        fixture.hub.commit_as(COMMIT.into(), &[("draft.gguf", fs::read(file.path()).unwrap())]);
        fixture.hub.commit(&[("draft.gguf", b"newer".into())]);
        fixture
    }

    fn draft_folder(&self) -> PathBuf {
        self.cache.path().join("models--incoai--Qwen3.8-27B-DFlash2")
    }

    fn riffle(&self, args: &[&str]) -> Command {
        let mut command = riffle(args);
        command
            .env_remove("HF_HUB_OFFLINE")
            .env("HF_ENDPOINT", self.hub.url())
            .env("HF_HUB_CACHE", self.cache.path());
        command
    }

    /// The log of a start that leaves the weights in their files.
    fn serve(&self, model: &str, flags: &str) -> String {
        let mut command = self.riffle(&["serve", "-m", model, "--repack", "off"]);
        Server::start(command.args(flags.split(' '))).log.clone()
    }

    fn inspect(&self, flags: &str) -> Value {
        let outcome = finish(self.riffle(&["inspect", &self.path, "--json"]).args(flags.split(' ')), "");
        assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
        serde_json::from_str(&outcome.stdout).unwrap()
    }
}

const ROOMY: &str = "--max-memory 40G --max-context 256 -np 1";

#[test]
fn a_local_model_takes_no_request_and_logs_the_command_that_fetches_its_draft() {
    let fixture = Fixture::with_small_draft_on_the_hub();
    let log = fixture.serve(&fixture.path, ROOMY);
    assert!(log.contains("Drafting with mtp") && fixture.hub.state().requests.is_empty(), "{log}");

    let command = log.split('`').find_map(|text| text.strip_prefix("riffle ")).expect(&log);
    assert_eq!(command, format!("pull {DRAFT} --revision {COMMIT}"));
    let pulled = finish(&mut fixture.riffle(&Vec::from_iter(command.split(' '))), "");
    assert_eq!(pulled.code, Some(0), "{}", pulled.stderr);
    fixture.hub.state().requests.clear();
    let log = fixture.serve(&fixture.path, ROOMY);
    assert!(log.contains("Drafting with dflash") && fixture.hub.state().requests.is_empty(), "{log}");
}

#[test]
fn the_pinned_draft_is_downloaded_for_a_model_from_the_hub_or_on_request() {
    for is_requested in [false, true] {
        let fixture = Fixture::with_small_draft_on_the_hub();
        let log = match is_requested {
            true => fixture.serve(&fixture.path, &format!("{ROOMY} --draft dflash")),
            false => fixture.serve(MODEL, ROOMY),
        };
        assert!(log.contains("Drafting with dflash"), "{log}");
        assert!(fixture.draft_folder().join(format!("snapshots/{COMMIT}/draft.gguf")).exists());
    }
}

#[test]
fn only_the_header_of_a_draft_that_does_not_fit_is_fetched() {
    let fixture = Fixture::with_small_draft_on_the_hub();
    let log = fixture.serve(MODEL, "--max-memory 18G -np 1");
    assert!(log.contains(&format!("{DRAFT}: there is too little memory")), "{log}");
    assert!(!fixture.hub.offsets("draft.gguf").is_empty() && fixture.hub.state().sent < 100_000);
    assert!(!fixture.draft_folder().exists());
}

#[test]
fn a_start_does_not_wait_for_a_hub_that_withholds_the_draft() {
    let fixture = Fixture::new();
    fixture.hub.state().interruptions.extend(vec![(429, "Retry-After: 600\r\n".into()); 8]);
    let log = fixture.serve(MODEL, ROOMY);
    assert!(
        log.contains("Drafting with mtp") && log.contains("riffle pull") && log.contains("HTTP 429"),
        "{log}"
    );
}

#[test]
fn context_up_to_64k_comes_before_extras_and_a_cheaper_draft_before_none() {
    let fixture = Fixture::new();
    files::write(&files::draft(), &fixture.draft_folder().join(format!("snapshots/{COMMIT}/draft.gguf")));
    files::write(&files::tower(), &PathBuf::from(&fixture.path).with_file_name("mmproj-BF16.gguf"));
    let plan = |flags: &str| {
        let report = fixture.inspect(flags);
        let extras = json!([report["pairing"]["draft_kind"], report["pairing"]["vision"]]);
        let context = report["memory"]["context"].as_u64().unwrap();
        println!("{flags}: draft and vision {extras}, context {context}");
        (extras, context)
    };
    let mut choices = Vec::new();
    for gigabytes in 19..=26 {
        let (extras, context) = plan(&format!("--max-memory {gigabytes}G"));
        let (nothing, alone) = plan(&format!("--max-memory {gigabytes}G --draft ngram --language-only"));
        assert!(context >= 64 << 10 || (extras == nothing && alone < 64 << 10), "{gigabytes}G");
        choices.push(extras);
    }
    let [at_19, at_22, at_26] = [0, 3, 7].map(|index| &choices[index]);
    assert_eq!(json!([at_19, at_22, at_26]), json!([[null, false], ["mtp", true], ["dflash2", true]]));

    let smaller_images_buy_the_better_draft = |megabytes: usize| {
        let draft = |flags: &str| plan(&format!("--max-memory {megabytes}M{flags}")).0;
        draft("") == json!(["dflash2", true]) && draft(" --max-image-pixels 4194304") == json!(["mtp", true])
    };
    assert!((23 << 10..26 << 10).step_by(256).any(smaller_images_buy_the_better_draft));
    assert_eq!(plan("--max-memory 22G --max-context 16K"), (json!(["dflash2", true]), 16 << 10));
    assert_eq!(plan("--max-memory 22G --draft dflash").0, json!(["dflash2", false]));
}
