//! A model's address on the Hub, as a browser shows it or another tool takes it.

use percent_encoding::percent_decode_str;

use crate::split::GgufName;

const HOSTS: [&str; 2] = ["huggingface.co/", "hf.co/"];

/// What an address says. No part has been validated.
pub(crate) struct Link {
    /// `OWNER/REPO[:VARIANT]`.
    pub id: String,
    pub revision: Option<String>,
}

impl Link {
    pub fn is_one(text: &str) -> bool {
        text.contains("://") || below_host(text).is_some()
    }

    /// `None` for another site, and for a page of the Hub's that is not a model's.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.split(['?', '#']).next()?.trim_end_matches('/');
        let decoded = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let parts = |path| Vec::from_iter(str::split(path, '/').map(decoded));
        // `hf://OWNER/REPO[@REVISION][/PATH]`, as `huggingface_hub` writes it.
        if let Some(path) = without(text, "hf://") {
            let [owner, repo, below @ ..] = &parts(path)[..] else { return None };
            let (repo, revision) = repo.split_once('@').map_or((&**repo, None), |(a, b)| (a, Some(b)));
            return Self::of(owner, repo, revision, below);
        }
        match &parts(below_host(text)?)[..] {
            [owner, repo] => Self::of(owner, repo, None, &[]),
            [owner, repo, view, revision, below @ ..] if matches!(&**view, "tree" | "blob" | "resolve") => {
                Self::of(owner, repo, Some(revision), below)
            }
            _ => None,
        }
    }

    fn of(owner: &str, repo: &str, revision: Option<&str>, below: &[String]) -> Option<Self> {
        let path = below.join("/");
        let is_checkpoints = [".safetensors", ".json", ".md"].iter().any(|ending| path.ends_with(ending));
        let id = match below {
            _ if matches!(owner, "datasets" | "spaces") => return None,
            [] => format!("{owner}/{repo}"),
            [_] if is_checkpoints => format!("{owner}/{repo}"),
            // A GGUF file or a folder of one is a variant.
            [_] => format!("{owner}/{repo}:{path}"),
            _ => format!("{owner}/{repo}:{}", GgufName::parse(&path).map(|_| &path)?),
        };
        Some(Self { id, revision: revision.map(str::to_owned) })
    }
}

fn below_host(text: &str) -> Option<&str> {
    let site = without(text, "https://").or(without(text, "http://")).unwrap_or(text);
    let site = without(site, "www.").unwrap_or(site);
    HOSTS.iter().find_map(|host| without(site, host))
}

fn without<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    text.split_at_checked(start.len())
        .filter(|(head, _)| head.eq_ignore_ascii_case(start))
        .map(|(_, rest)| rest)
}
