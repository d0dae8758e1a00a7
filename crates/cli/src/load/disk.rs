//! The disk cache's flags, and opening it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use riffle_engine::{Disk, DiskSettings, StateFormat, TemporaryFile};

use super::Plan;
use crate::args::values::{self, Auto, Size};

/// For each model in the default cache: half a million tokens, whose index takes about 5 MiB.
const DEFAULT_ENTRIES: usize = 1 << 14;

#[derive(clap::Args)]
#[command(next_help_heading = "Disk cache")]
pub struct DiskArgs {
    /// Room on disk for the prefix cache: auto, a size, or 0 for none
    #[arg(long, value_name = "SIZE", default_value = "auto", value_parser = values::auto_or_bytes)]
    max_cache_disk: Auto,
    /// Keep the disk cache, from which prompts can be recovered, from one run to the next
    #[arg(long)]
    persistent_cache: bool,
    /// Where the disk cache is [default: riffle/prefix-cache in the user's cache folder]
    #[arg(long, value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
    /// All the models of a library share it, and so its limit.
    #[arg(skip)]
    temporary: OnceLock<Arc<TemporaryFile>>,
}

/// The cache, if there is one, and what to say of it once the start can no longer be refused.
pub struct DiskCache {
    pub disk: Option<Disk>,
    /// Every memory plan has room for the default cache. Any other must be planned for.
    pub is_default: bool,
    report: Option<Result<String, String>>,
}

impl DiskCache {
    /// Serving can do without it, so this cannot fail.
    pub fn open(args: &DiskArgs, plan: &Plan, state_format: StateFormat) -> Self {
        let is_default = args.max_cache_disk.0.is_none() && !args.persistent_cache;
        let (disk, report) = if args.max_cache_disk.0 == Some(0) {
            let warning = || Err("--persistent-cache does nothing with --max-cache-disk 0".into());
            (None, args.persistent_cache.then(warning))
        } else {
            match args.open(plan, state_format) {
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

impl DiskArgs {
    /// With a line for the log.
    fn open(&self, plan: &Plan, format: StateFormat) -> Result<(Disk, String)> {
        let usual = || Some(choose_native_strategy().ok()?.cache_dir().join("riffle").join("prefix-cache"));
        let directory =
            self.cache_dir.clone().or_else(usual).context("the user has no cache folder; set --cache-dir")?;
        let (place, max_bytes) =
            (directory.display().to_string(), self.max_cache_disk.0.map(|bytes| bytes as u64));
        let (kind, disk) = if self.persistent_cache {
            let namespace = plan.namespace(format).context("cannot read riffle's executable")?;
            ("persistent", Disk::persistent(DiskSettings { directory, namespace, max_bytes }))
        } else {
            ("temporary", self.open_temporary(&directory, max_bytes))
        };
        let disk = disk.context(place.clone())?;
        let stats = disk.stats();
        let [used, limit] = [stats.bytes, stats.limit].map(|bytes| Size(bytes as usize));
        let report = format!(
            "Disk cache: {kind}, {used} of {limit} used, {} blocks for this model, in {place}",
            stats.entries
        );
        Ok((disk, report))
    }

    fn open_temporary(&self, directory: &Path, max_bytes: Option<u64>) -> std::io::Result<Disk> {
        let file =
            self.temporary.get().cloned().map_or_else(|| TemporaryFile::create(directory, max_bytes), Ok)?;
        self.temporary.get_or_init(|| file).disk(max_bytes.map_or(DEFAULT_ENTRIES, |_| usize::MAX))
    }
}
