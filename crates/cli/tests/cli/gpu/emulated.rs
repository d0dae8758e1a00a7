//! Native kernels on the emulator: how a device is chosen, how kernels fall back, and what a step takes.
//! `.ci/kernels` runs these, with lavapipe as the other adapter.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use riffle_doctor::{Geometry, Synthetic};
use riffle_formats::{DType, Gguf, write_gguf};
use riffle_gpu::{Adapter, Device, Gpu};
use riffle_model::Capacity;
use riffle_ops::conformance::Random;
use riffle_ops::{Candidates, KvFormat, LogitsRequest, PAGE_TOKENS, Place, Step};
use serde_json::{Value, json};

use super::commands::{assert_near, with_drivers};
use crate::failures::assert_fails;
use crate::models::{fixture, tiny};
use crate::server::Server;
use crate::{finish, set_home};

fn built(folder: &str) -> PathBuf {
    Path::new(&env::var_os("RIFFLE_TEST_BUILT").expect("`.ci/kernels` sets it")).join(folder)
}

/// With the stand-in driver, whose card is at lavapipe's address, and these folders of kernels.
fn on_cuda(words: &str, model: &str, folders: &[&str]) -> Command {
    let (mut command, known) =
        (with_drivers(words, model), env::var_os("LD_LIBRARY_PATH").unwrap_or_default());
    let libraries = env::join_paths([built("driver")].into_iter().chain(env::split_paths(&known))).unwrap();
    let kernels = env::join_paths(folders.iter().map(|folder| built(folder))).unwrap();
    command
        .env("LD_LIBRARY_PATH", libraries)
        .env("RIFFLE_TEST_KERNELS", kernels)
        .env("RIFFLE_TEST_PCI_ADDRESS", "");
    command
}

fn failed_checks(command: &mut Command) -> Vec<String> {
    let outcome = finish(command, "");
    let report: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    let failures = report["devices"][0]["checks"]["failures"].as_array().unwrap();
    failures.iter().map(|failure| failure["check"].as_str().unwrap().into()).collect()
}

#[test]
#[ignore = "needs the emulator"]
fn a_card_is_listed_once_and_doctor_examines_it_on_each_executor() {
    let list = finish(&mut on_cuda("devices", "", &[]), "").stdout;
    for line in [
        "gpu 0 (Emulated CUDA)",
        "driver     cuda 12.0 sm_86",
        "extras     native kernels",
        "fallback   vulkan ",
    ] {
        assert!(list.contains(line) && !list.contains("gpu 1"), "{list}");
    }
    let outcome = finish(&mut on_cuda("doctor --device gpu --json --only top-k", "", &["cuda"]), "");
    let report: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    let devices = report["devices"].as_array().unwrap().iter();
    let found =
        Vec::from_iter(devices.map(|device| {
            (device["backend"].as_str().unwrap(), device["checks"]["passed"].as_u64().unwrap())
        }));
    assert_eq!((found, outcome.code), (vec![("cuda", 1), ("vulkan", 1)], Some(0)));

    // A card before Turing stays with Vulkan.
    let list = finish(on_cuda("devices", "", &[]).env("RIFFLE_TEST_CAPABILITY", "61"), "").stdout;
    assert!(
        list.contains("driver     vulkan") && list.contains("it lacks the tensor cores of Turing"),
        "{list}"
    );
}

#[test]
#[ignore = "needs the emulator"]
fn a_model_that_cuda_cannot_run_runs_on_vulkan_and_the_log_says_why() {
    let (usual, rare) = (tiny(), fixture("model", "nvfp4-moe"));
    let serve = |folders: &[&str], flags: &str| {
        Server::start(&mut on_cuda(&format!("serve --model MODEL {flags}"), &usual.path, folders))
    };
    let (native, expected) =
        (serve(&["cuda"], "--device auto"), serve(&[], "--device cpu").complete(0, 60).0);
    assert!(native.log.contains("on gpu (Emulated CUDA; cuda 12.0"), "{}", native.log);
    assert_near(&native.complete(0, 60).0, &expected);

    let without_kernels = serve(&[], "--device gpu");
    let cause = "on the GPU: a module cannot be used; trying Vulkan";
    assert!(
        without_kernels.log.contains(cause) && without_kernels.log.contains("; vulkan "),
        "{}",
        without_kernels.log
    );
    assert_near(&without_kernels.complete(0, 60).0, &expected);

    let bench = |flags: &str| {
        on_cuda(
            &format!("bench MODEL --device gpu --prompt-tokens 0 --rows 1 --rounds 1 --steps 1 {flags}"),
            &rare,
            &["cuda"],
        )
    };
    let cause = format!("there is no native kernel for {}", DType::F8_E4M3);
    let outcome = finish(&mut bench(""), "");
    assert!(
        outcome.code == Some(0)
            && outcome.stderr.contains("Not using CUDA: ")
            && outcome.stderr.contains(&cause)
            && outcome.stdout.contains("; vulkan "),
        "{}",
        outcome.stderr
    );
    assert_fails(&mut bench("--gpu-kernels native"), &cause);
    assert_fails(
        &mut with_drivers("bench MODEL --device gpu --gpu-kernels native", &rare),
        "riffle has no native kernels for llvmpipe",
    );
}

#[test]
#[ignore = "needs the emulator"]
fn a_draft_that_cuda_cannot_run_takes_its_model_to_vulkan() {
    let (model, source) = (tiny(), Gguf::open(Path::new(&fixture("model", "dflash/model.gguf"))).unwrap());
    let (mut tensors, draft) = (source.tensors().clone(), model.folder.path().join("draft.gguf"));
    let matrix = tensors.get_mut("fc.weight").unwrap();
    *matrix = Random::new(0).matrix(DType::Q5_1, matrix.rows(), matrix.columns());
    write_gguf(fs::File::create(&draft).unwrap(), source.metadata(), &tensors).unwrap();
    let log = |kernels: &str| {
        let mut serve = on_cuda(
            &format!("serve --model MODEL --device gpu --gpu-kernels {kernels} --draft-model"),
            &model.path,
            &["cuda"],
        );
        Server::start(serve.arg(&draft)).log.clone()
    };
    let (moved, stayed) = (log("auto"), log("native"));
    assert!(
        moved.contains("no native kernel for Q5_1; trying Vulkan") && moved.contains("; vulkan "),
        "{moved}"
    );
    assert!(!moved.contains("cannot use the draft"), "{moved}");
    assert!(
        stayed.contains("draft.gguf: there is no native kernel for Q5_1") && stayed.contains("; cuda "),
        "{stayed}"
    );
}

#[test]
#[ignore = "needs the emulator"]
fn after_a_fault_on_cuda_the_next_request_is_served_on_vulkan() {
    let model = tiny();
    let trigger = model.folder.path().join("fault");
    let server = Server::start(
        on_cuda("serve --model MODEL --device gpu", &model.path, &["cuda"])
            .env("RIFFLE_TEST_FAULT_FILE", &trigger),
    );
    let before = server.complete(0, 60).0;
    fs::write(trigger, "").unwrap();
    let (_, failure) = server.call("/completion", &[], Some(json!({ "prompt": [1, 2, 3], "n_predict": 1 })));
    assert!(failure.to_string().contains("the GPU was lost: unspecified launch failure"), "{failure}");
    assert_near(&server.complete(0, 60).0, &before);
}

#[test]
#[ignore = "needs the emulator"]
fn a_removed_barrier_fails_the_checks_in_either_order() {
    for order in [None, Some(("RIFFLE_TEST_BACKWARDS", "1"))] {
        let mut doctor = on_cuda("doctor --device gpu --gpu-kernels native --json", "", &["racy", "cuda"]);
        doctor
            .args(["--only", "head sizes,product Q4_K,product Q5_K"])
            .envs(order)
            .env("RIFFLE_TEST_BRIEF", "1");
        assert_eq!(failed_checks(&mut doctor), ["head sizes", "product Q4_K"]);
    }
}

#[test]
#[ignore = "needs the emulator"]
fn on_a_mac_a_kernel_that_is_wrong_or_does_not_compile_falls_back_alone() {
    let (model, home, kernels) = (tiny(), tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let library = |name: &str| kernels.path().join(format!("{name}.so"));
    fs::write(library("attend_int8_128_x8"), "").unwrap();
    fs::copy(built("racy/delta_advance.so"), library("delta_advance")).unwrap();
    let serve = |device: &str| {
        let mut command =
            with_drivers(&format!("serve --model MODEL --device {device} --gpu-kernels native"), &model.path);
        let folders = env::join_paths([kernels.path().into(), built("metal")]).unwrap();
        Server::start(
            set_home(&mut command, home.path())
                .env("RIFFLE_TEST_EMULATOR", "mac")
                .env("RIFFLE_TEST_KERNELS", folders),
        )
    };
    let server = serve("gpu");
    let warnings =
        Vec::from_iter(server.log.lines().filter_map(|line| Some(line.split_once(" the kernel ")?.1)));
    let expected = [
        "`attention few Int8 32` runs without native kernels: it does not compile: ",
        "`delta advance` runs without native kernels: its DeltaNet in prefill differs",
        "`delta commit` runs without native kernels: its DeltaNet in decode after a commit differs",
    ];
    assert!(
        warnings.len() == 3 && warnings.iter().zip(expected).all(|(line, start)| line.starts_with(start)),
        "{}",
        server.log
    );
    assert_near(&server.complete(0, 60).0, &serve("cpu").complete(0, 60).0);
}

/// Prints the table in docs/gpu.md, and holds that to it.
#[test]
#[ignore = "needs the emulator"]
fn the_manual_has_the_counts_of_a_step_of_each_geometry() {
    const DEPTH: usize = 32 << 10;
    let adapter = Adapter::all().remove(0);
    assert_eq!(adapter.driver(), "emulator counter");
    let (device, pages) = (
        Device::open(&adapter, adapter.extras()).unwrap(),
        Vec::from_iter(0..((DEPTH + 512) / PAGE_TOKENS) as u32),
    );
    let capacity = Capacity { rows: 512, outputs: 8, pages: pages.len(), slots: 1, speculative_rows: 8 };
    let rows = Geometry::PUBLISHED.map(|geometry| {
        let spec = Synthetic::new(geometry).spec();
        let mut model = spec.load(Gpu::new(&device, 512).unwrap(), capacity, KvFormat::Int8).unwrap();
        let mut count = |rows, past| {
            let (mut step, outputs) = (Step::default(), if rows > 8 { 1 } else { rows });
            step.push(
                &vec![0; rows],
                Place { past, pages: &pages, slot: 0, speculative: rows == 8 },
                outputs,
            );
            let queries = vec![LogitsRequest { keep: 20, ..LogitsRequest::default() }; outputs];
            device.take_activity(false);
            model.forward(&step, &queries, &mut vec![Candidates::default(); outputs]).unwrap();
            let activity = device.take_activity(false);
            format!("{}; {:.2}", activity.dispatches, activity.bytes_moved as f64 / 1e9)
        };
        let cells = [(1, 0), (1, DEPTH), (8, DEPTH), (512, DEPTH)].map(|(rows, past)| count(rows, past));
        format!("| `{}` | {} |\n", geometry.name, cells.join(" | "))
    });
    print!("{}", rows.concat());
    assert!(include_str!("../../../../../docs/gpu.md").contains(&rows.concat()));
}
