//! The agents that are set up by variables and arguments alone.

use serde_json::{Value, json};

use super::{Machine, launch};
use crate::failures::assert_fails;
use crate::server::Server;

const OPENCODE_CONFIG: &str = "OPENCODE_CONFIG_CONTENT";

#[test]
fn claude_code_is_kept_from_every_other_provider() {
    let machine = Machine::new(&[]);
    let theirs = [("ANTHROPIC_API_KEY", "paid"), ("CLAUDE_CODE_USE_BEDROCK", "1"), ("EDITOR", "ed")];
    let launched = launch(machine.command(&["claude", "Hi"]).envs(theirs));
    assert_eq!(
        launched.words[2..].join(" "),
        "--disallowedTools WebSearch --model tiny --permission-mode default Hi"
    );
    for (name, value) in [
        ("ANTHROPIC_BASE_URL", &*machine.url()),
        ("ANTHROPIC_AUTH_TOKEN", "local"),
        ("ANTHROPIC_MODEL", "tiny"),
        ("ANTHROPIC_DEFAULT_HAIKU_MODEL", "tiny"),
        ("CLAUDE_CODE_MAX_CONTEXT_TOKENS", "1000"),
        ("CLAUDE_CODE_AUTO_COMPACT_WINDOW", "1000"),
        ("CLAUDE_CODE_USE_BEDROCK", "0"),
        ("EDITOR", "ed"),
    ] {
        assert_eq!(launched.variables[name], value);
    }
    let settings: Value = serde_json::from_str(&launched.words[1]).unwrap();
    assert_eq!(
        (&*launched.words[0], &settings["env"]["ANTHROPIC_BASE_URL"]),
        ("--settings", &json!(machine.url()))
    );
    assert_eq!(settings["env"].get("ANTHROPIC_AUTH_TOKEN"), None);
    assert!(!launched.variables.contains_key("ANTHROPIC_API_KEY"));
    assert_eq!(std::fs::read_dir(machine.home()).unwrap().count(), 0);
}

#[test]
fn codex_gets_the_users_settings_after_ours_and_before_its_subcommand() {
    let machine = Machine::new(&["--alias", r#"a"b\c"#, "--announce-served-name"]);
    let theirs = ["codex", "exec", "-c", "a=1", "--json", "--config=b=2", "-cd=3", "--", "-c", "e"];
    let launched = launch(&mut machine.command(&theirs));
    let provider = format!(
        r#"model_providers.riffle={{name="riffle",base_url="{}/v1",env_key="RIFFLE_API_KEY",wire_api="responses"}}"#,
        machine.url()
    );
    let expected = [
        r#"-c model="a\"b\\c" -c web_search="disabled" -c model_provider="riffle" -c"#,
        &provider,
        "-c model_context_window=1000 -c model_auto_compact_token_limit=900",
        "-c a=1 --config=b=2 -cd=3 exec --json -- -c e",
    ];
    assert_eq!(launched.words.join(" "), expected.join(" "));
    assert_eq!(launched.variables["RIFFLE_API_KEY"], "local");
}

#[test]
fn opencodes_settings_are_merged_with_the_users() {
    let machine = Machine::new(&[]);
    let theirs = r#"{"model": "x/y", "agent": {"plan": {"steps": 3}}, /* mine */ "provider": {"x": {}},}"#;
    let launched = launch(machine.command(&["opencode"]).env(OPENCODE_CONFIG, theirs));
    let settings: Value = serde_json::from_str(&launched.variables[OPENCODE_CONFIG]).unwrap();
    assert_eq!([&settings["model"], &settings["small_model"]], ["riffle/tiny"; 2]);
    assert_eq!(settings["agent"]["plan"], json!({"steps": 3, "model": "riffle/tiny"}));
    assert_eq!(settings["provider"]["x"], json!({}));
    let ours = &settings["provider"]["riffle"];
    assert_eq!(ours["options"], json!({"baseURL": machine.url() + "/v1", "apiKey": "local"}));
    assert_eq!(ours["models"]["tiny"]["limit"], json!({"context": 1000, "input": 750, "output": 250}));
    for broken in ["{", "[]"] {
        assert_fails(machine.command(&["opencode"]).env(OPENCODE_CONFIG, broken), OPENCODE_CONFIG);
    }
}

#[test]
fn opencode_2_stands_alone_unless_it_is_given_a_server() {
    let machine = Machine::new(&[]);
    for (version, theirs, expected) in [
        ("1.19.5", "run Hi", "run Hi"),
        ("opencode v2.0.1", "run -- Hi", "run --standalone -- Hi"),
        ("2.0.1", "--server=x", "--server=x"),
    ] {
        let launched = launch(machine.command(&["opencode"]).args(theirs.split(' ')).env("VERSION", version));
        assert_eq!(launched.words.join(" "), expected);
    }
}

#[test]
fn a_librarys_default_model_is_loaded_to_learn_its_context() {
    let machine = Machine::new(&[]);
    let mut serve = machine.command(&["serve", "--port", "0", "-c", "700", "--model-dir"]);
    let library = Server::start(serve.arg(machine.model.folder.path()).env("HF_HOME", machine.home()));
    let launched = launch(&mut machine.command(&["claude", "--port", library.port()]));
    assert_eq!(launched.variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"], "700");
}
