//! Claude Code takes everything from variables and arguments.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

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
/// Without these it assumes a million tokens, and compacts too late.
const CONTEXT_VARIABLES: [&str; 2] = ["CLAUDE_CODE_MAX_CONTEXT_TOKENS", "CLAUDE_CODE_AUTO_COMPACT_WINDOW"];
/// Any of these would win over the base URL.
const CLOUD_SWITCHES: [&str; 3] =
    ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"];

fn connect(command: &mut Command, endpoint: &Endpoint, words: Vec<OsString>) -> Result<()> {
    let model = &endpoint.model;
    command.env("ANTHROPIC_BASE_URL", endpoint.url()).env("ANTHROPIC_AUTH_TOKEN", endpoint.key());
    command.env_remove("ANTHROPIC_API_KEY");
    command.envs(MODEL_VARIABLES.map(|name| (name, &model.id)));
    command.envs(CONTEXT_VARIABLES.map(|name| (name, model.context_length.to_string())));
    command.envs(CLOUD_SWITCHES.map(|name| (name, "0")));
    // Searching is done by Anthropic's servers. The list is first, or it would swallow a prompt.
    command.args(["--disallowedTools", "WebSearch", "--model", &model.id]);
    // Ask the user, rather than have the local model judge what is safe. A later flag wins.
    command.args(["--permission-mode", "default"]).args(words);
    Ok(())
}
