//! The three Hub routes that a download needs, for one repository.

mod http;
mod rate_limit;
mod redirect;

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use self::http::{Http, Response, Span, header};
use crate::id::{ModelId, is_hex};
use crate::listing::{Entry, Listing};
use crate::retry::Retry;
use crate::{Error, Options, Transfer};

/// At 1,000 files a page, more pages than this mean that the server's links form a loop.
const MOST_PAGES: usize = 500;

pub(crate) struct Client {
    http: Http,
    repo: String,
    tries: u32,
    /// Set by [`Self::commit`]. Explains refusals from mirrors, which drop the Hub's error codes.
    gated: bool,
}

/// A file's contents from byte `start` on.
pub(crate) struct Contents {
    pub start: u64,
    /// The server sent no range, whatever was asked for.
    pub is_whole_file: bool,
    pub reader: Box<dyn Read>,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
    /// `false`, or the way access is granted.
    #[serde(default)]
    gated: serde_json::Value,
}

#[derive(Deserialize)]
struct TreeItem {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<Lfs>,
    #[serde(rename = "xetHash")]
    xet_hash: Option<String>,
}

#[derive(Deserialize)]
struct Lfs {
    oid: String,
    size: u64,
}

impl Client {
    pub fn new(options: &Options, repo: &str) -> Result<Self, Error> {
        Ok(Self { http: Http::new(options, None)?, repo: repo.to_owned(), tries: 3, gated: false })
    }

    /// A client for optional requests, which soon give up.
    pub fn best_effort(options: &Options, repo: &str) -> Result<Self, Error> {
        let http = Http::new(options, Some(Duration::from_secs(3)))?;
        Ok(Self { http, repo: repo.to_owned(), tries: 1, gated: false })
    }

    /// Has `transfer` show each wait for a rate limit, and end it when cancelled.
    pub fn report_to(&mut self, transfer: &Transfer) {
        self.http.transfer = Some(transfer.clone());
    }

    /// The commit that the id's revision points to now.
    pub fn commit(&mut self, id: &ModelId) -> Result<String, Error> {
        let url = self.url(&["api", "models"], &["revision", &id.revision]);
        let (Revision { sha, gated }, _) = self.get_json(&url, &id.revision)?;
        if !is_hex(&sha, 40) || id.pinned_commit().is_some_and(|pinned| pinned != sha) {
            return Err(self.http.bad_answer(&self.repo, format!("{sha:?} is not the commit asked for")));
        }
        self.gated = gated.is_string() || gated == true;
        Ok(sha)
    }

    /// [`Self::commit`] and its files.
    pub fn commit_and_listing(&mut self, id: &ModelId) -> Result<(String, Listing), Error> {
        let commit = self.commit(id)?;
        if let Some(listing) = self.listing_if_any(&commit)? {
            return Ok((commit, listing));
        }
        // Some mirrors list only by a branch's name. That is the commit's list if the branch stood still.
        let revision = if id.pinned_commit().is_some() { "main" } else { &id.revision };
        let branch = ModelId { repo: id.repo.clone(), variant: None, revision: revision.to_owned() };
        let is_branchs = id.pinned_commit().is_none() || self.commit(&branch)? == commit;
        let listing = if is_branchs { self.listing_if_any(revision)? } else { None };
        let listing = listing.ok_or_else(|| {
            self.http.bad_answer(&self.repo, "the repository is there, but not its file list")
        })?;
        if self.commit(&branch)? != commit {
            return Err(self.http.failure(&self.repo, format!("{revision} moved while it was listed")));
        }
        Ok((commit, listing))
    }

    fn listing_if_any(&self, revision: &str) -> Result<Option<Listing>, Error> {
        match self.listing(revision) {
            Err(Error::RepoNotFound { status: 404, .. } | Error::RevisionNotFound { .. }) => Ok(None),
            listing => listing.map(Some),
        }
    }

    pub fn listing(&self, revision: &str) -> Result<Listing, Error> {
        let mut url = self.url(&["api", "models"], &["tree", revision]);
        url.set_query(Some("recursive=true"));
        let mut files = BTreeMap::new();
        for _ in 0..MOST_PAGES {
            let (items, next): (Vec<TreeItem>, _) = self.get_json(&url, revision)?;
            files.extend(items.into_iter().filter(|item| item.kind == "file").map(TreeItem::into_entry));
            match next {
                Some(next) => url = next,
                // The Hub blanks out a gated repository's hashes for those without access.
                None if self.gated => return Listing::new(files).ok_or_else(|| self.gated_error()),
                None => {
                    let malformed = || self.http.bad_answer(&self.repo, "a checksum is malformed");
                    return Listing::new(files).ok_or_else(malformed);
                }
            }
        }
        Err(self.http.bad_answer(&self.repo, "the file list does not end"))
    }

    /// Asks once for a file from byte `from` on, and before `end`. A server may send the whole file instead.
    pub fn open(&self, commit: &str, name: &str, from: u64, end: Option<u64>) -> Result<Contents, Error> {
        let route: Vec<_> = ["resolve", commit].into_iter().chain(name.split('/')).collect();
        let response = self.http.get(&self.url(&[], &route), Some(Span { from, end }), name)?;
        let start = match response.status().as_u16() {
            200 => 0,
            206 if range_start(&response) == Some(from) => from,
            206 => return Err(self.http.bad_answer(name, "it is not the range asked for")),
            // The server's file is shorter than the listing says.
            416 if from > 0 => return Err(Error::Checksum { file: name.to_owned() }),
            404 => return Err(self.http.bad_answer(name, "the file is listed but gives HTTP 404")),
            _ => return Err(self.refusal(&response, name, commit)),
        };
        let is_whole_file = response.status() == 200;
        Ok(Contents { start, is_whole_file, reader: Box::new(response.into_body().into_reader()) })
    }

    pub fn interrupted(&self, name: &str, reason: impl ToString) -> Error {
        self.http.failure(name, reason)
    }

    /// One page of an answer, and where the next is.
    fn get_json<T: DeserializeOwned>(&self, url: &Url, revision: &str) -> Result<(T, Option<Url>), Error> {
        let attempt = || {
            let mut response = self.http.get(url, None, &self.repo)?;
            if response.status() != 200 {
                return Err(self.refusal(&response, &self.repo, revision));
            }
            let body =
                response.body_mut().read_to_vec().map_err(|error| self.http.failure(&self.repo, error))?;
            let value =
                serde_json::from_slice(&body).map_err(|error| self.http.bad_answer(&self.repo, error))?;
            Ok((value, next_page(&response, url)))
        };
        let mut retry = Retry::new(self.tries);
        loop {
            match attempt() {
                Ok(page) => return Ok(page),
                Err(error) => retry.after(error)?,
            }
        }
    }

    fn refusal(&self, response: &Response, what: &str, revision: &str) -> Error {
        let (repo, status) = (self.repo.clone(), response.status().as_u16());
        match (status, header(response, "x-error-code")) {
            (_, Some("GatedRepo")) => self.gated_error(),
            (401 | 403, _) if self.gated => self.gated_error(),
            (_, Some("RevisionNotFound")) => Error::RevisionNotFound { repo, revision: revision.to_owned() },
            (401 | 403 | 404, _) => Error::RepoNotFound { repo, status, page: self.page() },
            (408 | 500.., _) => self.http.failure(what, format!("HTTP {}", response.status())),
            _ => self.http.bad_answer(what, format!("HTTP {}", response.status())),
        }
    }

    fn gated_error(&self) -> Error {
        Error::Gated { repo: self.repo.clone(), page: self.page(), had_token: self.http.has_token() }
    }

    fn page(&self) -> String {
        format!("{}{}", self.http.host(), self.url(&[], &[]).path())
    }

    /// `ENDPOINT/before/OWNER/REPO/after`.
    fn url(&self, before: &[&str], after: &[&str]) -> Url {
        self.http.url(before.iter().copied().chain(self.repo.split('/')).chain(after.iter().copied()))
    }
}

impl TreeItem {
    fn into_entry(self) -> (String, Entry) {
        let (lfs_sha256, lfs_size) = self.lfs.map(|lfs| (lfs.oid, lfs.size)).unzip();
        let size = lfs_size.unwrap_or(self.size);
        (self.path, Entry { size, blob_id: self.oid, lfs_sha256, lfs_size, xet_hash: self.xet_hash })
    }
}

/// From `Content-Range: bytes START-END/SIZE`.
fn range_start(response: &Response) -> Option<u64> {
    header(response, "content-range")?.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()
}

/// From `Link: <URL>; rel="next"`. Only its query is taken, since mirrors leave the Hub's address in it.
fn next_page(response: &Response, current: &Url) -> Option<Url> {
    let mut links = header(response, "link")?.split('<').filter_map(|link| link.split_once('>'));
    let (target, _) = links.find(|(_, parameters)| parameters.replace('"', "").contains("rel=next"))?;
    let mut next = current.clone();
    next.set_query(current.join(target).ok()?.query());
    Some(next)
}
