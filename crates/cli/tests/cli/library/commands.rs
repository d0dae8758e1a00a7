//! Getting and deleting models, by command and by route.

use std::net::TcpListener;

use super::*;
use crate::failures::assert_fails;
use crate::inspect::hub::mock::{Fault, MockHub, REPO};
use crate::models::{fixture, tiny_with};

const TASKS: &str = "/admin/api/hf/tasks";

fn hub() -> (MockHub, usize) {
    let (hub, bytes) = (MockHub::start(), fs::read(&tiny().path).unwrap());
    hub.commit(&[("tiny-Q4_K_M.gguf", bytes.clone()), ("tiny-Q8_0.gguf", bytes.clone())]);
    (hub, bytes.len())
}

pub fn online(home: &Home, endpoint: &str, line: &str) -> Command {
    let mut command = home.riffle(line);
    command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", endpoint);
    command
}

#[test]
fn pull_list_serve_and_rm() {
    let (home, (hub, _)) = (Home::with(&[("a", &tiny())]), hub());
    assert_fails(&mut home.riffle("serve --max-memory 32G"), "riffle pull unsloth/Qwen3.8-27B-GGUF");
    assert_fails(&mut home.riffle("serve --max-memory 6G"), "riffle pull unsloth/Qwen3.5-4B-GGUF");
    assert_fails(&mut home.riffle("pull acme/tiny"), "offline");
    assert_fails(&mut home.riffle("list --model-dir nowhere"), "not a folder");
    assert_fails(&mut home.riffle("serve --model-dir models --mmproj x"), "--mmproj");
    assert_eq!(finish(&mut online(&home, &hub.url(), "pull acme/tiny"), "").code, Some(0));
    let listed = || {
        let table = finish(&mut home.riffle("list --model-dir models"), "").stdout;
        Vec::from_iter(table.lines().map(|line| line.split(' ').next().unwrap().to_owned()))
    };
    assert_eq!(listed(), ["a", "acme/tiny:Q4_K_M"]);
    assert_eq!(Server::start(&mut home.riffle("serve")).answerer(REPO), "acme/tiny:Q4_K_M");

    let refused = finish(&mut home.riffle("rm a --model-dir models"), "n\n");
    assert!(refused.code == Some(1) && refused.stdout.contains("a.gguf"), "{}", refused.stdout);
    assert_fails(&mut home.riffle("rm models/a.gguf --yes"), "no model");
    assert!(finish(&mut home.riffle("rm acme/tiny:Q4_K_M --yes"), "").stdout.contains("models--acme--tiny"));
    assert_eq!(listed(), ["a"]);
    assert_eq!(finish(&mut home.riffle("rm a --model-dir models"), "y\n").code, Some(0));
    assert!(listed().is_empty() && home.path("models").is_dir());
}

#[test]
fn a_download_reports_its_progress_and_joins_the_library() {
    let (home, (hub, size)) = (Home::with(&[]), hub());
    let server = Server::start(&mut online(&home, &hub.url(), "serve --model-dir models"));
    assert!(server.log.contains("riffle pull") && server.ask(Value::Null).0 == 404, "{}", server.log);
    assert_eq!(server.call(MODELS, &[], None).1["can_download"], true);
    for file in ["tiny-Q8_0.gguf", "absent.gguf"] {
        server.post("/admin/api/hf/download", json!({"repo_id": REPO, "files": [file]}));
    }
    server.wait_at(TASKS, |all| {
        all["tasks"][0]["status"] == "completed" && all["tasks"][1]["status"] == "failed"
    });
    let tasks = server.call(TASKS, &[], None).1["tasks"].clone();
    assert!(tasks[0]["downloaded_bytes"] == size && tasks[0]["total_bytes"] == size, "{tasks}");
    assert!(tasks[1]["error"].as_str().unwrap().contains("absent.gguf"));
    assert_eq!(server.ids(), json!(["acme/tiny:Q8_0"]));
    assert_eq!(server.post(&format!("{MODELS}/acme%2Ftiny%3AQ8_0/load"), json!({}))["state"], "loaded");
}

#[test]
fn a_stalled_download_can_be_cancelled_and_an_offline_server_starts_none() {
    let (home, silent) = (Home::with(&[]), TcpListener::bind("127.0.0.1:0").unwrap());
    let endpoint = format!("http://{}", silent.local_addr().unwrap());
    let server = Server::start(&mut online(&home, &endpoint, "serve --model-dir models"));
    let start = |server: &Server| server.call("/admin/api/hf/download", &[], Some(json!({"repo_id": REPO})));
    let task = start(&server).1;
    assert_eq!((&task["status"], &start(&server).1), (&json!("pending"), &task));
    server.post(&format!("/admin/api/hf/cancel/{}", task["task_id"].as_str().unwrap()), json!({}));
    assert_eq!(server.call(TASKS, &[], None).1["tasks"][0]["status"], "cancelled");
    assert_eq!(server.call("/admin/api/hf/cancel/99", &[], Some(json!({}))).0, 404);
    assert_eq!(start(&home.serve("")).0, 409);
}

/// A model of an architecture that riffle does not have, and a draft.
fn hub_of_no_use() -> MockHub {
    let model = tiny_with(|keys, _| {
        _ = keys.insert("general.architecture", riffle_formats::Value::String("mamba".into()))
    });
    let (hub, draft) = (MockHub::start(), fixture("model", "mtp/sidecar.gguf"));
    hub.commit(&[
        ("tiny-Q8_0.gguf", fs::read(&model.path).unwrap()),
        ("mtp-tiny-Q8_0.gguf", fs::read(draft).unwrap()),
    ]);
    hub
}

#[test]
fn pull_and_run_download_nothing_that_cannot_run() {
    let (home, hub) = (Home::with(&[]), hub_of_no_use());
    let command = |line| online(&home, &hub.url(), line);
    assert_fails(&mut command("pull acme/tiny"), "mamba");
    assert_fails(&mut command("run acme/tiny"), "mamba");
    assert!(!home.path("hf/hub").exists());

    for line in ["pull acme/tiny --unchecked", "pull acme/tiny:mtp"] {
        let outcome = finish(&mut command(line), "");
        assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    }
    let table = finish(&mut home.riffle("list"), "").stdout;
    let [model, "", _heading, draft] = Vec::from_iter(table.lines())[..] else { panic!("{table}") };
    assert!(model.starts_with("acme/tiny:Q8_0 ") && draft.ends_with(" draft"), "{table}");
    for line in [draft, model] {
        let id = line.split(' ').next().unwrap();
        assert_eq!(finish(&mut home.riffle(&format!("rm {id} --yes")), "").code, Some(0));
    }
    assert!(!home.path("hf/hub/models--acme--tiny").exists());
}

#[test]
fn a_pull_that_gets_no_headers_checks_afterwards() {
    let (home, hub) = (Home::with(&[]), hub_of_no_use());
    hub.fail("tiny-Q8_0.gguf", [Fault::Status(416)]);
    let outcome = finish(&mut online(&home, &hub.url(), "pull acme/tiny"), "");
    assert!(
        outcome.code == Some(1) && outcome.stderr.contains("was downloaded, but cannot be run"),
        "{}",
        outcome.stderr
    );
    assert!(outcome.stderr.contains("mamba"), "{}", outcome.stderr);
}

#[test]
fn the_route_downloads_nothing_that_cannot_run() {
    let (home, hub) = (Home::with(&[]), hub_of_no_use());
    let server = Server::start(&mut online(&home, &hub.url(), "serve --model-dir models"));
    for files in [&[][..], &["mtp-tiny-Q8_0.gguf", "tiny-Q8_0.gguf"]] {
        server.post("/admin/api/hf/download", json!({"repo_id": REPO, "files": files}));
    }
    let is_refused = |task: &Value| task["error"].as_str().is_some_and(|error| error.contains("mamba"));
    server.wait_at(TASKS, |all| is_refused(&all["tasks"][0]) && is_refused(&all["tasks"][1]));
    assert!(!home.path("hf/hub").exists());
    server.post("/admin/api/hf/download", json!({"repo_id": REPO, "unchecked": true}));
    server.wait_at(TASKS, |all| all["tasks"][2]["status"] == "completed");
    assert_eq!(server.ids(), json!(["acme/tiny:Q8_0"]));
}
