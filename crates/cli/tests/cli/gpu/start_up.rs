//! The check of a GPU as a model starts, with faults planted in its kernels.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::commands::{assert_near, with_drivers};
use super::doctor::{IN_ATTENTION, IN_COMMIT};
use crate::failures::assert_fails;
use crate::models::{fixture, tiny};
use crate::server::Server;
use crate::{finish, set_home};

/// It is only in the form that has subgroups.
const IN_ONE_FORM: &str = "delta commit|subgroupShuffleXor(sum, distance)|-30.0 * sum";

fn start(words: &str, model: &str, home: &Path, fault: Option<&str>) -> Command {
    let mut command = with_drivers(&format!("{words} --gpu-kernels portable"), model);
    set_home(&mut command, home).envs(fault.map(|fault| ("RIFFLE_TEST_FAULT", fault)));
    command
}

#[test]
#[ignore = "needs a GPU"]
fn a_wrong_kernel_loses_an_extra_alone_and_that_is_remembered_for_this_driver_and_build() {
    let (model, home) = (tiny(), tempfile::tempdir().unwrap());
    let serve = |device: &str, fault| {
        Server::start(&mut start(
            &format!("serve --model MODEL --device {device}"),
            &model.path,
            home.path(),
            fault,
        ))
    };
    let refusals = |server: &Server| {
        Vec::from_iter(
            server.log.lines().filter_map(|line| Some(line.split_once(" the kernel ")?.1.to_owned())),
        )
    };
    let expected = [
        "`delta commit` runs without subgroups: its DeltaNet in decode after a commit differs from the CPU's",
    ];

    let server = serve("gpu", Some(IN_ONE_FORM));
    assert_eq!(refusals(&server), expected);
    assert!(
        server.log.contains("subgroups, f16") && server.log.contains("; delta commit without subgroups)"),
        "{}",
        server.log
    );
    assert_near(&server.complete(0, 200).0, &serve("cpu", None).complete(0, 200).0);
    // Only the record can say so now.
    assert_eq!(refusals(&serve("gpu", None)), expected);

    let caches =
        ["Library/Caches", ".cache"].map(|folder| home.path().join(folder).join("riffle/gpu-checks"));
    let record =
        caches.iter().find_map(|folder| fs::read_dir(folder).ok()).unwrap().next().unwrap().unwrap().path();
    let text = fs::read_to_string(&record).unwrap();
    for stale in [
        text.replace("\"conditions\": \"", "\"conditions\": \"another "),
        text.replace("\"version\": 1", "\"version\": 2"),
        text[..40].into(),
    ] {
        fs::write(&record, stale).unwrap();
        assert_eq!(refusals(&serve("gpu", None)), [""; 0]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_is_wrong_in_every_form_refuses_the_gpu_and_is_not_tried_again() {
    let model = tiny();
    for (fault, cause) in [
        (
            IN_COMMIT,
            "DeltaNet in decode after a commit differs from the CPU's, in every form of `delta commit`",
        ),
        (IN_ATTENTION, "attention in prefill differs"),
        (
            "delta prepare|rollback[(span.slot * p.speculative_rows + row|rollback[(span.slot * p.speculative_rows + 7u",
            "after a commit",
        ),
    ] {
        let home = tempfile::tempdir().unwrap();
        let serve = |fault| start("serve --model MODEL --device gpu", &model.path, home.path(), fault);
        assert_fails(&mut serve(Some(fault)), cause);
        assert_fails(&mut serve(None), "at an earlier start, its ");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_drafts_kernels_are_checked_at_its_own_shapes() {
    let (model, home) = (fixture("model", "qwen35"), tempfile::tempdir().unwrap());
    // Only the draft's heads have no gate.
    let fault = "attention combine|= sum / total|= sum / select(2.0 * total, total, QUERY_STRIDE > DIM)";
    let bench = || {
        start(
            "bench MODEL --device gpu --prompt-tokens 0 --rows 1 --rounds 1",
            &model,
            home.path(),
            Some(fault),
        )
    };
    assert_eq!(finish(&mut bench(), "").code, Some(0));
    assert_fails(bench().args(["--draft-model", &fixture("model", "dflash2")]), "`attention combine`");
}
