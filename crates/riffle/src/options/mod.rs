//! The options of loading and of generating. They are plain data, and each has a default.

mod generate;
mod hardware;
mod load;

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::{Error, Result};
pub use generate::GenerateOptions;
pub use hardware::{DeviceChoice, GpuKernels, HardwareOptions};
pub use load::{
    DiskCacheOptions, DraftMode, DraftOptions, IMAGE_PIXELS, LoadOptions, MAX_CONTEXT, Quantization,
    SchedulerOptions, TemporaryCacheFile, VisionOptions,
};

/// An option that is not set passes, and NaN does not.
fn check_range<T: PartialOrd + Display>(
    name: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<()> {
    value.filter(|value| !range.contains(value)).map_or(Ok(()), |value| {
        let (least, most) = (range.start(), range.end());
        Err(Error::InvalidOption(format!("{name} is {value}, but must be from {least} to {most}")))
    })
}
