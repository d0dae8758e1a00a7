//! Claude Code takes everything from variables and arguments.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::{Agent, Endpoint};

pub const AGENT: Agent =
    Agent { program: "claude", install: "npm install --global @anthropic-ai/claude-code", connect };

/// Sub-agents and side requests choose a model by its tier.
const MODEL_VARIABLES: [&str; 5] = [
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
];
/// Without these variables Claude Code assumes a million tokens, and compacts too late.
const CONTEXT_VARIABLES: [&str; 2] = ["CLAUDE_CODE_MAX_CONTEXT_TOKENS", "CLAUDE_CODE_AUTO_COMPACT_WINDOW"];
/// Any of these variables would win over the base URL.
const CLOUD_SWITCHES: [&str; 3] =
    ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"];

fn connect(command: &mut Command, endpoint: &Endpoint, words: Vec<OsString>) -> Result<()> {
    let model = &endpoint.model;
    let mut variables = BTreeMap::from([("ANTHROPIC_BASE_URL", endpoint.url())]);
    variables.extend(MODEL_VARIABLES.map(|name| (name, model.id.clone())));
    variables.extend(CONTEXT_VARIABLES.map(|name| (name, model.context_length.to_string())));
    variables.extend(CLOUD_SWITCHES.map(|name| (name, "0".into())));
    command.envs(&variables).env("ANTHROPIC_AUTH_TOKEN", endpoint.key()).env_remove("ANTHROPIC_API_KEY");
    // `env` in a settings file beats real variables, and could send the conversation elsewhere.
    command.args(["--settings", &json!({ "env": variables }).to_string()]);
    // Searching is done by Anthropic's servers. As the last flag, this list would swallow a prompt.
    command.args(["--disallowedTools", "WebSearch", "--model", &model.id]);
    // Ask the user, rather than have the local model judge what is safe. A later flag wins.
    command.args(["--permission-mode", "default"]).args(words);
    Ok(())
}
