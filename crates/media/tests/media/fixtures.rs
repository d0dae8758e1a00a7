//! Other crates' tests use this file too.

use std::path::Path;
use std::process::ExitCode;

use riffle_media::{Settings, Worker};

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../media/tests/fixtures").join(name)).unwrap()
}

/// Its worker is this very program, running the function below.
pub fn settings(max_pixels: usize) -> Settings {
    let (_program, module) = module_path!().split_once("::").unwrap();
    let arguments = ["--ignored", "--exact", &format!("{module}::worker")];
    Settings {
        token_edge: 32,
        max_pixels,
        worker: Some(Worker::new(std::env::current_exe().unwrap(), arguments)),
    }
}

#[test]
#[ignore = "not a test, but the worker process that tests start"]
fn worker() -> ExitCode {
    riffle_media::work()
}
