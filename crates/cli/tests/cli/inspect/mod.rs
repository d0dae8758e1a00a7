//! `riffle inspect` on files, and in `hub` on repositories.

mod families;
pub mod hub;

use std::fs;
use std::process::Command;

use riffle_formats::{Tensor, Value as Key};
use serde_json::{Value, json};

use crate::models::{Tiny, fixture, llama, thinking, tiny, tiny_with};
use crate::server::Server;
use crate::{finish, riffle, succeed};

/// Checks that the exit code agrees with it.
fn report(command: &mut Command) -> Value {
    let outcome = finish(command.arg("--json"), "");
    let report: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    let servable = report["reasons"] == json!([]);
    assert_eq!(
        (outcome.code, &report["servable"]),
        (Some(i32::from(!servable)), &json!(servable)),
        "{report}"
    );
    report
}

fn inspect(args: &[&str]) -> Value {
    report(riffle(&["inspect"]).args(args))
}

fn verdicts(report: &Value, role: &str) -> Vec<String> {
    let rows = report["tensors"].as_array().unwrap().iter().filter(|row| row["role"] == role);
    rows.map(|row| format!("{} {} {}", row["count"], row["type"], row["verdict"]).replace('"', "")).collect()
}

#[track_caller]
fn assert_mentions(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    words.iter().for_each(|word| assert!(text.contains(word), "no {word:?} in {text}"));
}

const FAULTS: [&str; 5] = [
    "qwen35.attention.sliding_window",
    "blk.0.ffn_down.weight has ggml type 99",
    "blk.1.ffn_up.weight is missing",
    "is a bias",
    "tokenizer.ggml.merges",
];

/// It has all of the [`FAULTS`].
fn faulty() -> Tiny {
    let model = tiny_with(|metadata, tensors| {
        metadata.insert("qwen35.attention.sliding_window", Key::U32(8));
        metadata.remove("tokenizer.ggml.merges");
        tensors.remove("blk.1.ffn_up.weight");
        tensors
            .extend((0..4).map(|layer| (format!("blk.{layer}.ffn_up.bias"), Tensor::from_f32(&[1], &[0.0]))));
    });
    let (mut bytes, name) = (fs::read(&model.path).unwrap(), b"blk.0.ffn_down.weight");
    let entry = bytes.windows(name.len()).position(|window| window == name).unwrap() + name.len();
    // After the count of dimensions and two of them.
    bytes[entry + 4 + 2 * 8] = 99;
    fs::write(&model.path, bytes).unwrap();
    model
}

#[test]
fn a_model_is_described_and_planned_as_serve_plans_it() {
    let model = tiny_with(|metadata, _| drop(metadata.insert("general.sampling.temp", Key::F32(0.5))));
    let report = inspect(&[&model.path, "--sha256"]);
    assert_eq!((&report["family"], &report["format"]), (&json!("qwen35"), &json!("GGUF")));
    assert_eq!(["layers", "hidden", "context"].map(|size| &report["geometry"][size]), [4, 32, 1000]);
    assert_eq!(verdicts(&report, "feed-forward"), ["12 BF16 runs"]);
    assert_eq!(
        (&report["sampling"]["temperature"], &report["template"]["tools"]),
        (&json!(0.5), &json!("patched"))
    );
    assert_eq!(report["files"][0]["sha256"], hub::mock::sha256(&fs::read(&model.path).unwrap()));

    let memory = &report["memory"];
    let planned =
        [format!("context {},", memory["context"]), format!("cached tokens {}\n", memory["cached_tokens"])];
    assert_mentions(
        &Server::start(&mut riffle(&["serve", "-m", &model.path])).log,
        &[&planned[0], &planned[1]],
    );
    assert_mentions(
        succeed(&["inspect", &model.path], "").stdout,
        &["DeltaNet", "temperature 0.5", "It can be served"],
    );
}

#[test]
fn every_reason_comes_at_once() {
    let model = faulty();
    let report = inspect(&[&model.path]);
    assert_mentions(&report["reasons"], &FAULTS);
    assert_eq!(report["reasons"].as_array().unwrap().len(), 8);
    assert_eq!(verdicts(&report, "feed-forward"), ["10 BF16 supported", "1 ggml type 99 unsupported"]);
    assert_mentions(verdicts(&report, "norms and vectors").concat(), &["4 F32 refused"]);
    let outcome = finish(&mut riffle(&["inspect", &model.path]), "");
    assert_mentions(&outcome.stdout, &FAULTS);
    assert_mentions(outcome.stdout + &outcome.stderr, &["likewise 3 more tensors", "the first of 8 reasons"]);

    let mute = tiny_with(|metadata, _| drop(metadata.remove("tokenizer.ggml.merges")));
    assert_mentions(&inspect(&[&mute.path, "--max-memory", "1M"])["reasons"], &["merges", "does not fit"]);
    assert_mentions(&inspect(&["./nothing.gguf"])["reasons"], &["does not exist"]);
    fs::write(&mute.path, b"GGUF").unwrap();
    assert_mentions(&inspect(&[&mute.path])["reasons"], &["truncated"]);
}

#[test]
fn a_template_is_probed_and_only_one_that_was_asked_for_is_needed() {
    let base = tiny_with(|metadata, _| drop(metadata.remove("tokenizer.chat_template")));
    let report = inspect(&[&base.path]);
    assert_eq!((&report["servable"], &report["template"]), (&json!(true), &Value::Null));
    assert_mentions(&report["warnings"], &["no chat template"]);

    let (model, file) = (thinking(), base.folder.path().join("template.jinja"));
    let with = |source: &str| {
        fs::write(&file, source).unwrap();
        inspect(&[&model.path, "--chat-template-file", file.to_str().unwrap()])
    };
    assert_mentions(&with("{% if")["reasons"], &["--chat-template-file"]);
    let switched =
        with("{{ messages[-1].content }}<think>{% if enable_thinking is false %}</think>{% endif %}");
    assert_eq!(switched["template"]["efforts"], json!(["none", "high"]));
}

#[test]
fn drafts_and_towers_are_paired_and_accessories_say_what_they_are() {
    let path = |name| fixture("model", name);
    let [model, sidecar, projector] = ["mtp/model.gguf", "mtp/fast.gguf", "vision/mmproj.gguf"].map(path);
    let own = inspect(&[&model]);
    assert_eq!(["mtp_layer", "draft_kind"].map(|field| &own["pairing"][field]), ["usable", "mtp"]);
    assert!(verdicts(&own, "MTP layer")[0].ends_with("runs"));
    let paired = inspect(&[&model, "--draft", "mtp", "--draft-model", &sidecar]);
    assert_eq!(["draft", "draft_kind"].map(|field| &paired["pairing"][field]), [&sidecar, "fastmtp"]);
    assert!(verdicts(&paired, "MTP layer")[0].ends_with("not loaded"));
    assert_eq!(inspect(&[&path("vision")])["pairing"]["vision"], true);

    for (accessory, words) in [
        (sidecar, ["MTP draft layer", "--draft-model"]),
        (path("dflash2"), ["DFlash", "--draft-model"]),
        (projector, ["vision projector", "--mmproj"]),
    ] {
        assert_eq!(inspect(&[&accessory])["reasons"].as_array().unwrap().len(), 1);
        assert_mentions(finish(&mut riffle(&["inspect", &accessory]), "").stdout, &words);
    }
}

#[test]
fn only_a_context_beyond_the_trained_one_turns_on_yarn() {
    let (hybrid, with_llama3_scaling) = (tiny(), llama());
    for (model, context, factor, warning) in [
        (&hybrid, "auto", None, None),
        (&hybrid, "1000", None, None),
        (&hybrid, "2500", Some(2.5), Some("trained for 1000 tokens; YaRN scales its positions by 2.50")),
        (&with_llama3_scaling, "2500", None, Some("YaRN cannot scale its positions")),
    ] {
        let report = report(&mut riffle(&["inspect", &model.path, "-c", context]));
        assert_eq!(report["geometry"]["yarn_factor"].as_f64(), factor);
        let warnings = report["warnings"].to_string();
        assert!(warning.map_or(!warnings.contains("YaRN"), |text| warnings.contains(text)), "{warnings}");
    }
}
