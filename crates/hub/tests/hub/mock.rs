//! A Hub on loopback that serves one repository and misbehaves on request.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use serde_json::{Value, json};
use sha1::Sha1;
use sha2::{Digest, Sha256};

pub const REPO: &str = "acme/tiny";
const PAGE_LENGTH: usize = 3;

#[derive(Clone, Debug)]
pub struct Request {
    pub target: String,
    pub authorization: Option<String>,
    pub from: Option<usize>,
    last: Option<usize>,
}

/// What happens to one request for a file.
pub enum Fault {
    CutHalfway,
    Corrupt,
    IgnoreRange,
    Status(u16),
    RedirectTo(String),
    /// Serve it properly, but move `main` to this commit first.
    MoveMain(String),
}

#[derive(Default)]
pub struct State {
    commits: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    pub refs: BTreeMap<String, String>,
    pub requests: Vec<Request>,
    pub faults: BTreeMap<String, VecDeque<Fault>>,
    /// The only token that may download; the repository is gated when this is set.
    pub gate: Option<String>,
    /// Leave out `X-Error-Code`, as mirrors do.
    pub no_error_codes: bool,
    /// Revisions whose file list is a 404.
    pub unlisted: Vec<String>,
    /// Where `main` moves to when a file list is asked for.
    pub push_on_listing: Option<String>,
    pub edit_tree_item: Option<fn(&mut Value)>,
    pub ignores_ranges: bool,
    /// The status and header lines of the next answers, whatever is asked.
    pub interruptions: VecDeque<(u16, String)>,
    /// What comes before the path in the link to a next page.
    pub link_origin: String,
    /// The repository to serve in place of [`REPO`].
    pub repo: Option<&'static str>,
    /// The bytes of answers that clients have let it write.
    pub sent: usize,
    stopping: bool,
}

pub struct MockHub {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    server: Option<JoinHandle<()>>,
}

impl MockHub {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        let server = thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                if shared.lock().unwrap().stopping {
                    return;
                }
                let request = read_request(&stream);
                let reply = shared.lock().unwrap().answer(request);
                for piece in reply.chunks(1 << 16) {
                    shared.lock().unwrap().sent += piece.len();
                    // The client may hang up as soon as it has seen the status.
                    if stream.write_all(piece).is_err() {
                        break;
                    }
                }
            }
        });
        Self { address, state, server: Some(server) }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Adds a commit holding exactly `files`, and points `main` at it.
    pub fn commit(&self, files: &[(&str, Vec<u8>)]) -> String {
        let commit = format!("{:a>40}", self.state().commits.len());
        self.commit_as(commit, files)
    }

    pub fn commit_as(&self, commit: String, files: &[(&str, Vec<u8>)]) -> String {
        let mut state = self.state();
        let files = files.iter().map(|(name, bytes)| ((*name).to_owned(), bytes.clone())).collect();
        state.commits.insert(commit.clone(), files);
        state.refs.insert("main".into(), commit.clone());
        commit
    }

    pub fn fail(&self, file: &str, faults: impl IntoIterator<Item = Fault>) {
        self.state().faults.insert(file.to_owned(), faults.into_iter().collect());
    }

    /// The first byte asked for by each request for `file`.
    pub fn offsets(&self, file: &str) -> Vec<usize> {
        let state = self.state();
        let requests = state.requests.iter().filter(|request| request.target.ends_with(&format!("/{file}")));
        requests.map(|request| request.from.unwrap_or(0)).collect()
    }

    /// Closes the port.
    pub fn stop(&mut self) {
        if let Some(server) = self.server.take() {
            self.state().stopping = true;
            TcpStream::connect(self.address).unwrap();
            server.join().unwrap();
        }
    }
}

impl Drop for MockHub {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.stop();
        }
    }
}

impl State {
    fn answer(&mut self, request: Request) -> Vec<u8> {
        self.requests.push(request.clone());
        if let Some((status, headers)) = self.interruptions.pop_front() {
            return reply(status, &headers, b"");
        }
        let repo = self.repo.unwrap_or(REPO);
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let route = |prefix: String| path.strip_prefix(&prefix).map(unescape);
        if let Some(revision) = route(format!("/api/models/{repo}/revision/")) {
            let commit = self.refs.get(&revision).unwrap_or(&revision);
            if !self.commits.contains_key(commit) {
                return self.refuse(404, "RevisionNotFound");
            }
            let gated = if self.gate.is_some() { json!("manual") } else { json!(false) };
            reply(200, "", json!({"sha": commit, "gated": gated}).to_string().as_bytes())
        } else if let Some(revision) = route(format!("/api/models/{repo}/tree/")) {
            self.refs.extend(self.push_on_listing.take().map(|commit| ("main".into(), commit)));
            self.tree(&revision, path, query)
        } else if let Some(rest) = route(format!("/{repo}/resolve/")) {
            let (commit, name) = rest.split_once('/').unwrap();
            self.file(commit, name, &request)
        } else {
            self.refuse(401, "RepoNotFound")
        }
    }

    fn tree(&self, revision: &String, path: &str, query: &str) -> Vec<u8> {
        let commit = self.refs.get(revision).unwrap_or(revision);
        let files = self.commits.get(commit).filter(|_| !self.unlisted.contains(revision));
        let Some(files) = files else { return self.refuse(404, "RevisionNotFound") };
        let mut items = vec![json!({"type": "directory", "path": "folder.gguf", "oid": commit, "size": 0})];
        for (name, bytes) in files {
            let mut item = json!({"type": "file", "path": name, "oid": git_sha1(bytes), "size": bytes.len()});
            if name.ends_with(".gguf") || name.ends_with(".safetensors") {
                item["oid"] = json!(git_sha1(b"pointer"));
                item["lfs"] = json!({"oid": sha256(bytes), "size": bytes.len()});
            }
            self.edit_tree_item.inspect(|edit| edit(&mut item));
            items.push(item);
        }
        let start = query.split_once("cursor=").map_or(0, |(_, cursor)| cursor.parse().unwrap());
        let end = items.len().min(start + PAGE_LENGTH);
        let link =
            format!("Link: <{}{path}?recursive=true&cursor={end}>; rel=\"next\"\r\n", self.link_origin);
        reply(
            200,
            if end < items.len() { &link } else { "" },
            json!(items[start..end]).to_string().as_bytes(),
        )
    }

    fn file(&mut self, commit: &str, name: &str, request: &Request) -> Vec<u8> {
        if self.gate.as_ref().is_some_and(|token| request.authorization != Some(format!("Bearer {token}"))) {
            return self.refuse(if request.authorization.is_some() { 403 } else { 401 }, "GatedRepo");
        }
        let mut bytes = self.commits[commit][name].clone();
        let (mut from, mut cut) = (request.from.filter(|_| !self.ignores_ranges), false);
        match self.faults.get_mut(name).and_then(VecDeque::pop_front) {
            Some(Fault::Status(status)) => return reply(status, "", b""),
            Some(Fault::RedirectTo(host)) => {
                return reply(302, &format!("Location: {host}{}\r\n", request.target), b"");
            }
            Some(Fault::CutHalfway) => cut = true,
            Some(Fault::Corrupt) => *bytes.last_mut().unwrap() ^= 1,
            Some(Fault::IgnoreRange) => from = None,
            Some(Fault::MoveMain(commit)) => drop(self.refs.insert("main".into(), commit)),
            None => {}
        }
        let size = bytes.len();
        let end = from.and(request.last).map_or(size, |last| size.min(last + 1));
        let body = &bytes[from.unwrap_or(0)..end];
        let mut whole = match from {
            Some(from) => reply(206, &format!("Content-Range: bytes {from}-{}/{size}\r\n", end - 1), body),
            None => reply(200, "", body),
        };
        whole.truncate(whole.len() - if cut { body.len() / 2 } else { 0 });
        whole
    }

    fn refuse(&self, status: u16, code: &str) -> Vec<u8> {
        let header = format!("X-Error-Code: {code}\r\n");
        reply(status, if self.no_error_codes { "" } else { &header }, b"{}")
    }
}

fn read_request(stream: &TcpStream) -> Request {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |wanted: &str| {
        let mut headers = lines.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.to_owned())
    };
    let range = header("range");
    let range = range.as_ref().map(|range| range["bytes=".len()..].split_once('-').unwrap());
    Request {
        target: lines[0].split(' ').nth(1).unwrap().to_owned(),
        authorization: header("authorization"),
        from: range.map(|(from, _)| from.parse().unwrap()),
        last: range.and_then(|(_, last)| last.parse().ok()),
    }
}

fn reply(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n");
    [head.as_bytes(), body].concat()
}

fn unescape(text: &str) -> String {
    text.replace("%2F", "/").replace("%20", " ").replace("%23", "#")
}

pub fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

pub fn git_sha1(bytes: &[u8]) -> String {
    format!("{:x}", Sha1::digest([format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat()))
}
