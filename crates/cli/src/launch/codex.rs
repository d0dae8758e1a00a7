//! Codex takes any setting as `-c KEY=VALUE`, where the value is TOML.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::endpoint::KEY_VARIABLE;
use super::words::take_option;
use super::{Agent, Endpoint};

pub const AGENT: Agent = Agent { program: "codex", install: "npm install --global @openai/codex", connect };

fn connect(command: &mut Command, endpoint: &Endpoint, mut words: Vec<OsString>) -> Result<()> {
    let model = &endpoint.model;
    // JSON's strings and integers are TOML's too.
    let provider = format!(
        r#"{{name="riffle",base_url={},env_key="{KEY_VARIABLE}",wire_api="responses"}}"#,
        json!(endpoint.openai_url())
    );
    let settings = [
        format!("model={}", json!(model.id)),
        r#"web_search="disabled""#.into(),
        r#"model_provider="riffle""#.into(),
        format!("model_providers.riffle={provider}"),
        format!("model_context_window={}", model.context_length),
        format!("model_auto_compact_token_limit={}", model.context_length - model.context_length / 10),
    ];
    command.env(KEY_VARIABLE, endpoint.key());
    command.args(settings.iter().flat_map(|setting| ["-c", setting]));
    // After a subcommand, the user's settings would replace all of these instead of adding to them.
    while let Some(setting) = take_option(&mut words, &["-c", "--config"]) {
        command.args(setting);
    }
    command.args(words);
    Ok(())
}
