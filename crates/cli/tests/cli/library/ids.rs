//! A name and its settings stay with their model.

use super::commands::online;
use super::*;
use crate::failures::assert_fails;
use crate::inspect::hub::mock::MockHub;

const SETTINGS: &str = "--model-settings settings.json";

impl Home {
    fn add(&self, below: &str, model: &Tiny) {
        let path = self.path("models").join(below);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::copy(&model.path, path).unwrap();
    }

    fn write_settings(&self, models: Value) {
        fs::write(self.path("settings.json"), json!({"version": 1, "models": models}).to_string()).unwrap();
    }
}

#[track_caller]
fn assert_ambiguous(server: &Server, name: &str, choices: &str) {
    let (status, answer) = server.ask(name);
    assert!(status == 404 && answer["error"]["message"].as_str().unwrap().contains(choices), "{answer}");
}

#[test]
fn a_new_namesake_takes_neither_id_nor_alias_nor_settings() {
    let (home, model) = (Home::with(&[]), tiny());
    home.add("qwen/model.gguf", &model);
    let running = home.serve("");
    running.set("model", json!({"model_alias": "mine", "top_k": 3}));
    home.add("other/model.gguf", &model);
    running.post("/admin/api/reload", json!({}));
    for server in [running, home.serve("")] {
        assert_eq!(server.ids(), json!(["other/model.gguf", "model", "mine"]));
        assert_eq!(server.answerer("mine"), "mine");
        assert_eq!(server.states(), json!(["unloaded", "loaded"]));
        assert_eq!(server.entry("other/model.gguf")["settings"]["top_k"], Value::Null);
    }
    assert_fails(&mut home.riffle("rm model --yes --model-dir models"), "other/model.gguf, qwen/model.gguf");
    assert_eq!(finish(&mut home.riffle("rm other/model.gguf --yes --model-dir models"), "").code, Some(0));
    assert!(home.path("models/qwen/model.gguf").exists() && !home.path("models/other").exists());
}

#[test]
fn settings_under_a_shared_name_stay_with_the_first_and_a_clashing_alias_is_refused() {
    let (home, model) = (Home::with(&[]), tiny());
    ["a/model.gguf", "z/model.gguf", "bee.gguf"].iter().for_each(|path| home.add(path, &model));
    home.write_settings(json!({
        "model": {"top_k": 1, "is_default": true},
        "z/model.gguf": {"top_k": 2, "model_alias": "bee"},
    }));
    let server = home.serve(SETTINGS);
    let top_k = |id| server.entry(id)["settings"]["top_k"].clone();
    assert_eq!([top_k("model"), top_k("z/model.gguf")], [json!(1), json!(2)]);
    assert_eq!(server.ids()[0], "model");
    assert_fails(&mut home.riffle("rm model --yes --model-dir models"), "a/model.gguf, z/model.gguf");
    assert_ambiguous(&server, "bee", "bee.gguf, z/model.gguf");
    assert_eq!(server.ask("bee.gguf").0, 200);
    assert_eq!(server.states(), json!(["loaded", "unloaded", "unloaded"]));
}

#[test]
fn a_name_that_several_models_have_means_none_of_them_until_it_is_an_alias() {
    let (home, model) = (Home::with(&[]), tiny());
    home.add("bee.gguf", &model);
    let server = home.serve("");
    ["a/model.gguf", "z/model.gguf"].iter().for_each(|path| home.add(path, &model));
    assert_ambiguous(&server, "model", "a/model.gguf, z/model.gguf");
    server.set("z%2Fmodel.gguf", json!({"model_alias": "model"}));
    assert_eq!(server.answerer("model"), "model");
    assert_eq!(server.states(), json!(["unloaded", "unloaded", "loaded"]));
}

#[test]
fn a_cached_model_keeps_its_alias_when_a_second_variant_arrives() {
    let (home, model) = (Home::with(&[]), tiny());
    let (hub, bytes) = (MockHub::start(), fs::read(&model.path).unwrap());
    let names = ["tiny-Q8_0.gguf", "tiny-Q4_K_M.gguf"].map(|name| (name, bytes.clone()));
    hub.commit(&names[..1]);
    assert_eq!(finish(&mut online(&home, &hub.url(), "pull acme/tiny"), "").code, Some(0));
    home.serve("").set("acme%2Ftiny", json!({"model_alias": "mine", "top_k": 3}));
    hub.commit(&names);
    for variant in ["Q8_0", "Q4_K_M"] {
        let pull = format!("pull acme/tiny:{variant}");
        assert_eq!(finish(&mut online(&home, &hub.url(), &pull), "").code, Some(0));
    }
    let server = home.serve("");
    let top_k = |id| server.entry(id)["settings"]["top_k"].clone();
    assert_eq!([top_k("acme/tiny:Q8_0"), top_k("acme/tiny:Q4_K_M")], [json!(3), Value::Null]);
    assert_eq!(server.answerer("mine"), "mine");
}

/// Sidecars once gave such a model its whole stem as its variant.
#[test]
fn settings_under_a_longer_variant_still_apply() {
    let (home, hub, bytes) = (Home::with(&[]), MockHub::start(), fs::read(&tiny().path).unwrap());
    let names = ["tiny-Q4_K_M.gguf", "mtp-tiny-Q8_0.gguf", "mtp-tiny-BF16.gguf"];
    hub.commit(&names.map(|name| (name, bytes.clone())));
    assert_eq!(finish(&mut online(&home, &hub.url(), "pull acme/tiny"), "").code, Some(0));
    let (old, new) = ("acme/tiny:tiny-Q4_K_M", "acme/tiny:Q4_K_M");
    home.write_settings(json!({old: {"model_alias": "mine"}}));
    let server = home.serve(SETTINGS);
    assert_eq!((server.ids(), server.ask(old).0), (json!([new, "mine"]), 200));
    server.set("acme%2Ftiny%3AQ4_K_M", json!({"top_k": 2}));
    let stored: Value = serde_json::from_slice(&fs::read(home.path("settings.json")).unwrap()).unwrap();
    assert_eq!(stored["models"], json!({old: {"model_alias": "mine", "top_k": 2}}));
}
