//! One repository's place in the Hugging Face cache.
//!
//! ```text
//! .locks/models--OWNER--REPO/HASH.lock   held while that blob is written
//! models--OWNER--REPO/
//!     blobs/HASH, blobs/HASH.incomplete  contents, verified; contents so far
//!     snapshots/COMMIT/PATH              a relative link to a blob
//!     refs/REVISION                      the commit that a branch or tag pointed to
//!     trees/COMMIT.json                  every file of the commit, downloaded or not
//!     .no_exist/COMMIT/PATH              huggingface_hub asked for it and there is none
//!     .riffle/REVISION                   every commit riffle has used for it, newest first
//! ```
//!
//! Only `.riffle` is riffle's own. It keeps one variant usable after another's download moves the ref.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use crate::error::{AtPath, Error};
use crate::id::{MAIN, ModelId, stays_inside};
use crate::listing::{Entry, Listing};
use crate::local::{files_below, visible_entries};
use crate::select::Names;

#[derive(Debug)]
pub(crate) struct RepoCache {
    folder: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    /// The Hub ignores letter case, so a folder whose name differs only in case is this repository's.
    pub fn new(cache: &Path, repo: &str) -> Self {
        let given = format!("models--{}", repo.replace('/', "--"));
        let alike =
            visible_entries(cache).into_iter().flatten().filter(|name| name.eq_ignore_ascii_case(&given));
        let name = alike.max_by_key(|name| *name == given).unwrap_or(given);
        Self { folder: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The commit whose snapshot `path` is in.
    pub fn commit_of(&self, path: &Path) -> Option<String> {
        Some(path.strip_prefix(self.snapshot("")).ok()?.iter().next()?.to_str()?.to_owned())
    }

    pub fn blobs(&self) -> PathBuf {
        self.folder.join("blobs")
    }

    pub fn blob(&self, entry: &Entry) -> PathBuf {
        self.blobs().join(entry.hash())
    }

    pub fn partial_blob(&self, entry: &Entry) -> PathBuf {
        self.blob(entry).with_extension("incomplete")
    }

    pub fn is_known_absent(&self, commit: &str, name: &str) -> bool {
        self.folder.join(".no_exist").join(commit).join(name).exists()
    }

    /// The commits that the id's revision has stood for, the current one first. Empty without a ref, so
    /// that deleting the ref asks for the newest commit.
    pub fn commits(&self, id: &ModelId) -> Vec<String> {
        if let Some(commit) = id.pinned_commit() {
            return vec![commit.to_owned()];
        }
        let Some(current) = read_commits(&self.ref_file(id)).into_iter().next() else { return Vec::new() };
        put_first(current, read_commits(&self.history_file(id)))
    }

    /// The branches and tags that have a ref, `main` first.
    pub fn revisions(&self) -> Vec<String> {
        let refs = self.folder.join("refs");
        let name = |file: PathBuf| Some(file.strip_prefix(&refs).ok()?.to_str()?.replace('\\', "/"));
        let mut names = Vec::from_iter(files_below(&refs).into_iter().filter_map(name));
        names.retain(|name| stays_inside(name));
        names.sort_by_key(|name| (name != MAIN, name.clone()));
        names
    }

    /// Every commit that has a snapshot.
    pub fn snapshots(&self) -> Names {
        visible_entries(&self.snapshot("")).into_iter().flatten().collect()
    }

    pub fn set_ref(&self, id: &ModelId, commit: &str) -> Result<(), Error> {
        let _lock = self.lock("metadata")?;
        if id.pinned_commit().is_some() {
            return self.replace(&self.history_file(id), commit.as_bytes());
        }
        let history = put_first(commit.to_owned(), self.commits(id));
        self.replace(&self.history_file(id), history.join("\n").as_bytes())?;
        // No newline: huggingface_hub takes the whole file as the commit.
        self.replace(&self.ref_file(id), commit.as_bytes())
    }

    /// Whether a download asked for `commit` itself, and not for a branch or tag.
    pub fn is_pinned(&self, commit: &str) -> bool {
        self.folder.join(".riffle").join(commit).is_file()
    }

    pub fn listing(&self, commit: &str) -> Option<Listing> {
        Listing::from_json(&fs::read(self.listing_file(commit)).ok()?)
    }

    pub fn save_listing(&self, commit: &str, listing: &Listing) -> Result<(), Error> {
        let _lock = self.lock("metadata")?;
        self.replace(&self.listing_file(commit), &listing.to_json())
    }

    /// Makes a finished blob appear in a snapshot. The caller holds the blob's lock.
    pub fn link(&self, commit: &str, name: &str, entry: &Entry) -> Result<(), Error> {
        let link = self.snapshot(commit).join(name);
        if is_whole(&link, entry) {
            return Ok(());
        }
        create_parent(&link)?;
        if link.symlink_metadata().is_ok() {
            fs::remove_file(&link).at(&link)?;
        }
        #[cfg(unix)]
        let linked = {
            let up = "../".repeat(2 + name.matches('/').count());
            std::os::unix::fs::symlink(format!("{up}blobs/{}", entry.hash()), &link)
        };
        #[cfg(not(unix))]
        let linked = fs::hard_link(self.blob(entry), &link);
        linked.at(&link)
    }

    /// RateLimitBackoff for the lock, which lasts until the file is dropped or the process dies.
    pub fn lock(&self, name: &str) -> Result<File, Error> {
        self.acquire(name, |file, path| {
            tracing::info!("waiting for another download to release {}", path.display());
            file.lock().at(path)
        })
    }

    /// Takes the lock of the blob that `partial` is the start of, unless a download holds it.
    pub fn lock_partial(&self, partial: &Path) -> Result<File, Error> {
        let hash = partial.file_stem().unwrap_or_default().to_string_lossy();
        self.acquire(&hash, |_, _| Err(Error::Downloading(partial.to_owned())))
    }

    fn acquire(
        &self,
        name: &str,
        if_held: impl Fn(&File, &Path) -> Result<(), Error>,
    ) -> Result<File, Error> {
        let path = self.locks.join(format!("{name}.lock"));
        loop {
            create_parent(&path)?;
            // Windows locks no file that is open only for appending.
            let file = File::options().create(true).read(true).append(true).open(&path).at(&path)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => if_held(&file, &path)?,
                Err(TryLockError::Error(cause)) => return Err(Error::Io { path, cause }),
            }
            // If the last holder deleted the file, a lock on the deleted file excludes nobody.
            if !is_deleted(&file).at(&path)? {
                return Ok(file);
            }
        }
    }

    /// Readers see the old contents or the new, never a part. The caller holds the metadata lock.
    fn replace(&self, path: &Path, contents: &[u8]) -> Result<(), Error> {
        create_parent(path)?;
        let staged = self.folder.join(".riffle.tmp");
        fs::write(&staged, contents).at(&staged)?;
        fs::rename(&staged, path).at(path)
    }

    fn ref_file(&self, id: &ModelId) -> PathBuf {
        self.folder.join("refs").join(&id.revision)
    }

    fn history_file(&self, id: &ModelId) -> PathBuf {
        self.folder.join(".riffle").join(&id.revision)
    }

    fn listing_file(&self, commit: &str) -> PathBuf {
        self.folder.join("trees").join(format!("{commit}.json"))
    }
}

/// Size stands in for the checksum, which was verified on download and is too slow for every start.
pub(crate) fn is_whole(path: &Path, entry: &Entry) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == entry.size)
}

#[cfg(unix)]
fn is_deleted(file: &File) -> std::io::Result<bool> {
    Ok(std::os::unix::fs::MetadataExt::nlink(&file.metadata()?) == 0)
}

/// Stable Rust cannot count a file's links on Windows.
#[cfg(not(unix))]
fn is_deleted(_: &File) -> std::io::Result<bool> {
    Ok(false)
}

fn create_parent(path: &Path) -> Result<(), Error> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).at(parent))
}

/// Any folder name is accepted as a commit, since tools that link a model into a cache invent a name.
fn read_commits(path: &Path) -> Vec<String> {
    let text = crate::text_file::read(path).unwrap_or_default();
    text.split_whitespace().filter(|commit| stays_inside(commit)).map(str::to_owned).collect()
}

fn put_first(first: String, mut commits: Vec<String>) -> Vec<String> {
    commits.retain(|commit| *commit != first);
    commits.insert(0, first);
    commits
}
