//! The disk cache's flags.

use std::path::PathBuf;

use riffle::{DiskCacheOptions, TemporaryCacheFile};

use crate::args::values::{self, Auto};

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
    /// All the models of a library share this file, and so its limit.
    #[arg(skip)]
    temporary_file: TemporaryCacheFile,
}

impl DiskArgs {
    pub fn options(&self) -> DiskCacheOptions {
        DiskCacheOptions {
            max_bytes: self.max_cache_disk.0,
            persistent: self.persistent_cache,
            directory: self.cache_dir.clone(),
            temporary_file: self.temporary_file.clone(),
        }
    }
}
