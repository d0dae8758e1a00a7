//! Drafts, projectors and importance matrices that are published beside a model.

use std::collections::BTreeMap;

use riffle_formats::{Metadata, Value, write_gguf};

use crate::mock::REPO;
use crate::*;

/// As ggml-org publishes Qwen3.8-27B.
const GGML_ORG: [&str; 11] = [
    "Qwen3.8-27B-BF16.gguf",
    "Qwen3.8-27B-Q8_0.gguf",
    "Qwen3.8-27B-Q4_K_M.gguf",
    "mtp-Qwen3.8-27B-BF16.gguf",
    "mtp-Qwen3.8-27B-Q8_0.gguf",
    "mtp-Qwen3.8-27B-Q4_0.gguf",
    "dflash-Qwen3.8-27B-BF16.gguf",
    "dflash-Qwen3.8-27B-Q8_0.gguf",
    "dflash-Qwen3.8-27B-Q4_0.gguf",
    "mmproj-Qwen3.8-27B-BF16.gguf",
    "mmproj-Qwen3.8-27B-Q8_0.gguf",
];

#[test]
fn a_type_picks_the_model_and_a_draft_is_picked_only_by_name() {
    let fixture = Fixture::new(&files(&GGML_ORG));
    for (variant, index) in [
        (":BF16", 0),
        (":q8_0", 1),
        ("", 2),
        (":mtp-Q8_0", 4),
        (":mtp-Qwen3.8-27B-Q4_0", 5),
        (":DFlash-BF16", 6),
        (":dflash-Qwen3.8-27B-Q8_0.gguf", 7),
    ] {
        assert_holds(&fixture.path(&format!("{REPO}{variant}")), GGML_ORG[index]);
    }
    fixture.assert_fails("acme/tiny:Q4_0", &["no variant Q4_0", ": BF16, Q4_K_M, Q8_0"]);
    fixture.assert_fails("acme/tiny:mtp", &["several variants", "mtp-Qwen3.8-27B-Q4_0"]);
}

#[test]
fn other_publishers_layouts() {
    for (names, variant, index) in [
        (&["Q-27B-Q4_0.gguf", "Q-27B-Q8_0.gguf", "MTP/mtp-Q-27B-Q4_0.gguf"][..], ":Q4_0", 0),
        (&["Q-27B-Q4_0.gguf", "Q-27B-Q8_0.gguf", "MTP/mtp-Q-27B-Q4_0.gguf"], ":MTP", 2),
        (&["Q-27B-Q8_0.gguf", "mtp-Q-27B.gguf", "imatrix_unsloth.gguf", "Q-27B.imatrix.gguf"], "", 0),
        (&["Q-27B-Q8_0.gguf", "Q-27B-MTP-Q8_0.gguf", "mtp-Q-27B-Q8_0.gguf"], ":MTP-Q8_0", 1),
        (&["Q-27B-IQ2_M-imatrix.gguf", "imatrix.gguf"], "", 0),
        (&["dflash-Q-27B-BF16.gguf", "dflash-Q-27B-Q8_0.gguf"], ":Q8_0", 1),
    ] {
        let fixture = Fixture::new(&files(names));
        assert_holds(&fixture.path(&format!("{REPO}{variant}")), names[index]);
    }
}

#[test]
fn cached_sidecars_are_no_models_but_can_be_seen_and_removed() {
    let fixture = Fixture::new(&files(&GGML_ORG));
    fixture.pull("acme/tiny:mtp-Q8_0", &[]).unwrap();
    assert_eq!(entries(&fixture.snapshot()), [GGML_ORG[4]]);
    assert_holds(&fixture.pull("acme/tiny:Q8_0", &[]).unwrap(), GGML_ORG[1]);
    assert_eq!(fixture.ids(), ["acme/tiny:Q8_0"]);
    assert_eq!(
        fixture.extras(),
        ["acme/tiny:mtp-Qwen3.8-27B-Q8_0", "acme/tiny:mmproj-Qwen3.8-27B-BF16.gguf"]
    );
    fixture.extras().iter().for_each(|id| fixture.remove(id));
    assert_eq!(entries(&fixture.snapshot()), [GGML_ORG[1]]);
}

#[test]
fn sidecars_in_the_folder_are_known_by_name_or_by_their_first_keys() {
    let fixture = Fixture::new(&[]);
    let root = fixture.library().folder.unwrap();
    write_files(&root, &files(&[&GGML_ORG[2..], &["imatrix_unsloth.gguf"]].concat()));
    for (name, architecture, kind) in [
        ("a", "dflash", "model"),
        ("b", "gemma4-assistant", "model"),
        ("c", "clip", "mmproj"),
        ("d", "llama", "adapter"),
        ("whole", "llama", "model"),
    ] {
        let mut keys = Metadata::default();
        keys.insert("general.architecture", Value::String(architecture.into()));
        keys.insert("general.type", Value::String(kind.into()));
        keys.insert("tokenizer.chat_template", Value::String("long".repeat(10_000)));
        write_gguf(fs::File::create(root.join(format!("{name}.gguf"))).unwrap(), &keys, &BTreeMap::new())
            .unwrap();
    }
    assert_eq!(fixture.ids(), ["Qwen3.8-27B-Q4_K_M", "whole"]);
}
