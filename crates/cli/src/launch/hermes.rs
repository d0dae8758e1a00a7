//! Hermes gets a profile of riffle's own, so the user's other profiles are never touched.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use yaml_edit::{Document, YamlFile};

use super::endpoint::KEY_VARIABLE;
use super::{Agent, Endpoint, config, process};

pub const AGENT: Agent = Agent { program: "hermes", install: "pipx install hermes-agent", connect };

fn connect(command: &mut Command, endpoint: &Endpoint, words: Vec<OsString>) -> Result<()> {
    let name = endpoint.entry_name();
    let profile = profiles()?.join(&name);
    if !profile.is_dir() {
        process::ask(command, &["profile", "create", &name, "--no-alias"])?;
    }
    config::edit(&profile.join("config.yaml"), |text| with_model(text, endpoint))?;
    command.env("HERMES_HOME", profile);
    // Hermes's side requests, such as titles and summaries, use these variables.
    command.envs(["CUSTOM_BASE_URL", "OPENAI_BASE_URL"].map(|name| (name, endpoint.openai_url())));
    command.envs(["OPENAI_API_KEY", KEY_VARIABLE].map(|name| (name, endpoint.key())));
    command.args(["--provider", "custom", "--model", &endpoint.model.id]).args(words);
    Ok(())
}

/// `HERMES_HOME` names either the root of all profiles or one of them.
fn profiles() -> Result<PathBuf> {
    let root = match process::folder_in("HERMES_HOME")? {
        Some(folder) => folder,
        None if cfg!(windows) => {
            process::folder_in("LOCALAPPDATA")?.context("LOCALAPPDATA is not set")?.join("hermes")
        }
        None => process::home()?.join(".hermes"),
    };
    let parent = root.parent().filter(|parent| parent.ends_with("profiles"));
    Ok(parent.map_or_else(|| root.join("profiles"), PathBuf::from))
}

/// Edits the text in place. Hermes reads YAML 1.1, where writing `'off'` back as `off` makes it `false`.
fn with_model(text: &str, endpoint: &Endpoint) -> Result<String> {
    let file: YamlFile = text.parse()?;
    ensure!(file.documents().count() <= 1, "it holds several YAML documents");
    let settings = file.ensure_document().as_mapping().context("it is not a YAML mapping")?;
    if settings.get_mapping("model").is_none() {
        // It may also be just a model's name.
        let start: Document = "provider: custom\n".parse()?;
        settings.set("model", start.as_mapping().context("no mapping to start from")?);
    }
    let (section, model) = (settings.get_mapping("model").context("`model` cannot be set")?, &endpoint.model);
    section.set("provider", "custom");
    section.set("default", model.id.as_str());
    section.set("base_url", endpoint.openai_url());
    section.set("api_key", endpoint.stored_key());
    section.set("api_mode", "chat_completions");
    section.set("supports_vision", model.accepts("image"));
    section.set("context_length", model.context_length as i64);
    section.set("max_tokens", model.max_output() as i64);
    let text = file.to_string();
    text.parse::<YamlFile>().context("its layout cannot be kept")?;
    Ok(text)
}
