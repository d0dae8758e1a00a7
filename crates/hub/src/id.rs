//! `OWNER/REPO[:VARIANT]`, and the checks that make outside names safe to use as paths.

use std::fmt;

use crate::Error;

pub(crate) struct ModelId {
    /// `OWNER/REPO`.
    pub repo: String,
    pub variant: Option<String>,
    pub revision: String,
}

impl ModelId {
    /// Parses an argument that is known not to exist on disk.
    pub fn parse(model: &str, revision: Option<&str>) -> Result<Self, Error> {
        if looks_like_path(model) {
            return Err(Error::NoSuchPath(model.to_owned()));
        }
        let (repo, variant) = split_variant(model);
        if !repo.split_once('/').is_some_and(|(owner, name)| is_repo_word(owner) && is_repo_word(name)) {
            return Err(Error::InvalidId(model.to_owned()));
        }
        let revision = revision.unwrap_or("main");
        if !stays_inside(revision) {
            return Err(Error::InvalidRevision(revision.to_owned()));
        }
        let revision = if is_hex(revision, 40) { revision.to_lowercase() } else { revision.to_owned() };
        Ok(Self { repo: repo.to_owned(), variant: variant.map(str::to_owned), revision })
    }

    /// Parses what may not be a path, so the error says nothing of the disk.
    pub fn parse_strictly(model: &str, revision: Option<&str>) -> Result<Self, Error> {
        Self::parse(model, revision).map_err(|error| match error {
            Error::NoSuchPath(text) | Error::InvalidId(text) => Error::NotAnId(text),
            other => other,
        })
    }

    /// The commit, when the revision is one and so can never move.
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
        || (model.matches('/').count() > 1 && !model.contains("://"))
}

/// The Hub forbids `--` because the cache's folder names use it in place of the slash.
fn is_repo_word(word: &str) -> bool {
    is_word(word, 96) && !word.starts_with(['-', '.']) && !word.contains("--") && !word.contains("..")
}

fn is_word(word: &str, longest: usize) -> bool {
    (1..=longest).contains(&word.len())
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
