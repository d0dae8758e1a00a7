//! The vision tower's flags.

use std::path::PathBuf;

use riffle::{IMAGE_PIXELS, VisionOptions};

use crate::args::values;

#[derive(clap::Args)]
#[command(next_help_heading = "Seeing")]
pub struct VisionArgs {
    /// The vision projector [default: the one beside the model or in its repository, or its own tower]
    #[arg(long, value_name = "FILE")]
    mmproj: Option<PathBuf>,
    /// Load no vision tower, and refuse images
    #[arg(long, visible_alias = "no-mmproj")]
    language_only: bool,
    /// Larger images are scaled down to this [default: 4194304, or 1048576 if memory is short]
    #[arg(long, value_name = "PIXELS", value_parser = values::count(IMAGE_PIXELS))]
    max_image_pixels: Option<usize>,
}

impl VisionArgs {
    pub fn options(&self) -> VisionOptions {
        VisionOptions {
            mmproj: self.mmproj.clone(),
            language_only: self.language_only,
            max_image_pixels: self.max_image_pixels,
            worker: Some(riffle::process::media_worker()),
        }
    }
}
