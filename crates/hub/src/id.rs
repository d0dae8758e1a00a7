//! `OWNER/REPO[:VARIANT]`, and the checks that make outside names safe to use as paths.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::Error;
use crate::link::Link;
use crate::split::GgufName;

pub(crate) const MAIN: &str = "main";

pub(crate) struct ModelId {
    /// `OWNER/REPO`.
    pub repo: String,
    /// A label such as `Q8_0`, or the path of a GGUF file in the repository.
    pub variant: Option<String>,
    pub revision: String,
}

impl ModelId {
    /// Parses an argument that is known not to exist on disk. `revision` wins over an address's own.
    pub fn parse(model: &str, revision: Option<&str>) -> Result<Self, Error> {
        let given = model.trim();
        let link = Link::parse(given);
        let id = link.as_ref().map_or(given, |link| &link.id);
        let Some((repo, variant)) = split_id(id) else {
            return Err(match model.to_owned() {
                text if Link::is_one(given) => Error::UnknownAddress(text),
                text if looks_like_path(given) => Error::NoSuchPath(text),
                text => Error::InvalidId(text),
            });
        };
        let revision = revision.or(link.as_ref().and_then(|link| link.revision.as_deref())).unwrap_or(MAIN);
        if !stays_inside(revision) {
            return Err(Error::InvalidRevision(revision.to_owned()));
        }
        let revision = if is_hex(revision, 40) { revision.to_lowercase() } else { revision.to_owned() };
        Ok(Self { repo: repo.to_owned(), variant: variant.map(str::to_owned), revision })
    }

    /// Parses an argument that cannot be a path, so the error does not mention the disk.
    pub fn parse_strictly(model: &str, revision: Option<&str>) -> Result<Self, Error> {
        Self::parse(model, revision).map_err(|error| match error {
            Error::NoSuchPath(text) | Error::InvalidId(text) => Error::NotAnId(text),
            other => other,
        })
    }

    pub fn at(repo: &str, revision: &str) -> Self {
        Self { repo: repo.to_owned(), variant: None, revision: revision.to_owned() }
    }

    /// The plain id for `main`. For another revision, a Hub address that parses back to this id.
    pub fn with_revision(&self) -> String {
        if self.revision == MAIN {
            return self.to_string();
        }
        const SPECIAL: &AsciiSet = &CONTROLS.add(b'/').add(b'%').add(b'?').add(b'#').add(b' ');
        let parts = [&self.revision].into_iter().chain(&self.variant);
        let parts = Vec::from_iter(parts.map(|part| utf8_percent_encode(part, SPECIAL).to_string()));
        format!("hf://{}@{}", self.repo, parts.join("/"))
    }

    /// The commit, if the revision is a commit hash and so can never move.
    pub fn pinned_commit(&self) -> Option<&str> {
        is_hex(&self.revision, 40).then_some(&self.revision)
    }
}

impl fmt::Display for ModelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.variant {
            Some(variant) => write!(f, "{}:{variant}", self.repo),
            None => f.write_str(&self.repo),
        }
    }
}

/// The repository and the variant, if both are well formed.
fn split_id(id: &str) -> Option<(&str, Option<&str>)> {
    let id = id.strip_suffix('/').unwrap_or(id);
    let (repo, variant) = id.split_once(':').map_or((id, None), |(repo, variant)| (repo, Some(variant)));
    let (owner, name) = repo.split_once('/')?;
    let is_repo = is_repo_word(owner) && is_repo_word(name) && !looks_like_path(repo) && !Link::is_one(repo);
    (is_repo && variant.is_none_or(is_variant)).then_some((repo, variant))
}

/// A label, or the path of a GGUF file.
pub(crate) fn is_variant(text: &str) -> bool {
    is_word(text, 64) || (GgufName::parse(text).is_some() && stays_inside(text))
}

pub(crate) fn split_variant(model: &str) -> (&str, Option<&str>) {
    match model.rsplit_once(':') {
        Some((place, variant)) if is_word(variant, 64) => (place, Some(variant)),
        _ => (model, None),
    }
}

/// Whether joining `path` to a folder can only name something below that folder.
pub(crate) fn stays_inside(path: &str) -> bool {
    !path.contains(|c: char| c.is_control() || c == '\\' || (cfg!(windows) && c == ':'))
        && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

pub(crate) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn looks_like_path(model: &str) -> bool {
    let model = model.to_ascii_lowercase();
    model.starts_with(['/', '.', '~'])
        || [".gguf", ".safetensors", "/"].iter().any(|ending| model.ends_with(ending))
        || model.contains('\\')
        || model.matches('/').count() > 1
}

/// The Hub forbids `--` because the cache's folder names use it in place of the slash.
fn is_repo_word(word: &str) -> bool {
    is_word(word, 96) && !word.starts_with(['-', '.']) && !word.contains("--") && !word.contains("..")
}

fn is_word(word: &str, longest: usize) -> bool {
    (1..=longest).contains(&word.len())
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
