//! Each engine's command line.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::client::Endpoint;
use super::{ExternalEngine, Launch};

/// What the engine calls its model. Splash wants the form of a repository's id.
pub const MODEL_ID: &str = "riffle/model";

/// The folder must outlive the process.
pub fn command(launch: &Launch, endpoint: &Endpoint) -> io::Result<(Command, Option<TempDir>)> {
    let mut command = Command::new(&launch.program);
    // The server's own key is not the engine's business. A command line is public, so no key goes there.
    command.env_remove("RIFFLE_API_KEY").env_remove("SPLASH_API_KEY");
    let mut private = None;
    match launch.engine {
        ExternalEngine::LlamaServer => {
            command.env("LLAMA_API_KEY", &endpoint.key);
            command.arg("--model").arg(&launch.model).args(["--alias", MODEL_ID, "--jinja"]);
            option(&mut command, "--ctx-size", launch.max_context);
            option(&mut command, "--threads", launch.threads);
        }
        ExternalEngine::Splash => {
            command.env("SPLASH_API_KEY", &endpoint.key).env("HF_HUB_OFFLINE", "1");
            command.args(["serve", "--model", MODEL_ID, "--offline", "--no-webui", "--idle-release", "off"]);
            private = launch.model.is_file().then(|| folder_of_one(&launch.model)).transpose()?;
            command.arg("--model-dir").arg(private.as_ref().map_or(&*launch.model, TempDir::path));
            command.args((private.is_some() && launch.projector.is_none()).then_some("--language-only"));
            if let Some(draft) = &launch.draft {
                command.arg("--draft-model").arg(draft);
            }
            option(&mut command, "--max-context", launch.max_context);
            option(&mut command, "--max-memory", launch.max_memory);
        }
    }
    if let Some(projector) = &launch.projector {
        command.arg("--mmproj").arg(projector);
    }
    option(&mut command, "--host", Some(endpoint.address.ip()));
    option(&mut command, "--port", Some(endpoint.address.port()));
    Ok((command, private))
}

fn option(command: &mut Command, flag: &str, value: Option<impl ToString>) {
    command.args(value.into_iter().flat_map(|value| [flag.to_owned(), value.to_string()]));
}

/// Splash takes a folder with one model in it. This one links to the file, or to every part of its split.
fn folder_of_one(file: &Path) -> io::Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("riffle-splash-").tempdir()?;
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let (stem, count) = name.rsplit_once("-00001-of-").unwrap_or_default();
    for entry in fs::read_dir(file.parent().unwrap_or(file))? {
        let (entry, part) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        let text = part.to_string_lossy();
        let number = text.strip_prefix(stem).and_then(|rest| rest.strip_suffix(count));
        if text == name || (!count.is_empty() && number.is_some_and(|rest| rest.len() == "-00001-of-".len()))
        {
            #[cfg(unix)]
            std::os::unix::fs::symlink(entry, folder.path().join(part))?;
            #[cfg(not(unix))]
            fs::hard_link(entry, folder.path().join(part))?;
        }
    }
    Ok(folder)
}
