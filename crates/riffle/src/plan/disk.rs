//! Opens the prefix cache on disk.

use std::path::Path;

use anyhow::{Context, Result};
use riffle_engine::{Disk, DiskSettings, TemporaryFile};

use super::Planner;
use crate::{ByteSize, DiskCacheOptions, TemporaryCacheFile, machine};

/// For each model in the default cache: half a million tokens, whose index takes about 5 MiB.
const DEFAULT_ENTRIES: usize = 1 << 14;

/// The disk cache, if there is one, and the line to log once the load can no longer be refused.
#[derive(Default)]
pub struct DiskCache {
    pub disk: Option<Disk>,
    /// A temporary cache of automatic size, which every memory plan has room for. Any other must be planned for.
    pub is_default: bool,
    report: Option<Result<String, String>>,
}

impl DiskCache {
    /// The engine can do without a disk cache, so a failure is only a warning.
    pub fn open(planner: &Planner) -> Self {
        let Some(options) = &planner.options.disk_cache else { return Self::default() };
        let is_default = options.max_bytes.is_none() && !options.persistent;
        let (disk, report) = if options.max_bytes == Some(0) {
            let warning = || Err("--persistent-cache does nothing with --max-cache-disk 0".into());
            (None, options.persistent.then(warning))
        } else {
            match open(options, planner) {
                Ok((disk, report)) => (Some(disk), Some(Ok(report))),
                Err(error) => (None, Some(Err(format!("going on without a disk cache: {error:#}")))),
            }
        };
        Self { disk, is_default, report }
    }

    pub fn log(&self) {
        match &self.report {
            Some(Ok(report)) => tracing::info!("{report}"),
            Some(Err(warning)) => tracing::warn!("{warning}"),
            None => {}
        }
    }
}

/// Also returns a line for the log.
fn open(options: &DiskCacheOptions, planner: &Planner) -> Result<(Disk, String)> {
    let usual = || machine::cache_folder("prefix-cache");
    let directory =
        options.directory.clone().or_else(usual).context("the user has no cache folder; set --cache-dir")?;
    let (place, max_bytes) = (directory.display().to_string(), options.max_bytes.map(|bytes| bytes as u64));
    let (kind, disk) = if options.persistent {
        let namespace = planner.cache_namespace().context("cannot read riffle's executable")?;
        ("persistent", Disk::persistent(DiskSettings { directory, namespace, max_bytes }))
    } else {
        ("temporary", open_temporary(&options.temporary_file, &directory, max_bytes))
    };
    let disk = disk.context(place.clone())?;
    let stats = disk.stats();
    let [used, limit] = [stats.bytes, stats.limit].map(|bytes| ByteSize(bytes as usize));
    let report = format!(
        "Disk cache: {kind}, {used} of {limit} used, {} blocks for this model, in {place}",
        stats.entries
    );
    Ok((disk, report))
}

fn open_temporary(
    TemporaryCacheFile(shared): &TemporaryCacheFile,
    directory: &Path,
    max_bytes: Option<u64>,
) -> std::io::Result<Disk> {
    let file = shared.get().cloned().map_or_else(|| TemporaryFile::create(directory, max_bytes), Ok)?;
    shared.get_or_init(|| file).disk(max_bytes.map_or(DEFAULT_ENTRIES, |_| usize::MAX))
}
