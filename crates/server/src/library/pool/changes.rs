//! A model whose file has been written to leaves, and the next request loads it again once the writing is over.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use riffle_formats::is_being_written;

use super::{State, Stay};

/// A copy of a folder is whole between any two of its files, but not for this long.
const QUIET: Duration = Duration::from_secs(1);

/// Files by their paths, as they were last seen.
pub struct Watch {
    files: Vec<(PathBuf, Stamp)>,
    quiet_since: Instant,
}

/// `None` if there is no such file.
type Stamp = Option<(u64, SystemTime)>;

impl Watch {
    fn new(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let stamped = |path: PathBuf| (path.clone(), stamp(&path));
        Self { files: paths.into_iter().map(stamped).collect(), quiet_since: Instant::now() }
    }

    fn changed(&self) -> Option<&Path> {
        self.files.iter().find(|(path, then)| stamp(path) != *then).map(|(path, _)| path.as_path())
    }

    fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().map(|(path, _)| path.clone())
    }

    pub fn is_quiet(&mut self) -> bool {
        if self.changed().is_some() {
            *self = Self::new(self.paths());
        }
        self.quiet_since.elapsed() >= QUIET && !self.files.iter().any(|(path, _)| is_being_written(path))
    }
}

fn stamp(path: &Path) -> Stamp {
    let metadata = path.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

impl State {
    /// Sends away the models whose files have changed.
    pub fn notice_changes(&mut self) {
        for stay in self.stays.values_mut().filter(|stay| !stay.has_changed) {
            let Some(change) = stay.change() else { continue };
            tracing::warn!("{change}; the next request loads {} again", stay.id);
            let paths = stay.paths().into_iter().chain(stay.left_out.iter().flat_map(Watch::paths));
            self.changes.insert(stay.id.clone(), Watch::new(paths));
            (stay.is_leaving, stay.has_changed) = (true, true);
        }
    }

    /// After a load that has succeeded. A draft or a projector that was half written is left out with a warning,
    /// so its file is still watched.
    pub fn end_change(&mut self, number: u64) {
        let id = self.stay(number).id.clone();
        let Some(mut watch) = self.changes.remove(&id) else { return };
        let loaded = self.stay(number).paths();
        watch.files.retain(|(path, _)| !loaded.contains(path));
        self.stay(number).left_out = Some(watch);
    }
}

impl Stay {
    fn change(&self) -> Option<String> {
        let left_out = || Some(format!("{} has changed", self.left_out.as_ref()?.changed()?.display()));
        // The model answers well without a file that it left out, so that change waits for an idle moment.
        self.loaded.as_ref()?.hosted.changed_file().or_else(|| (self.leases == 0).then(left_out)?)
    }

    fn paths(&self) -> Vec<PathBuf> {
        let files = self.loaded.as_ref().and_then(|loaded| loaded.hosted.engine()?.files());
        files.map(|files| files.paths()).unwrap_or_default()
    }
}
