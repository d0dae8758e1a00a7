//! Images and PDFs, from untrusted bytes to the pixels that a vision model takes.
//!
//! A request's [`File`]s are opened in a [`Batch`], and become [`Picture`]s, which hold no pixels.
//! One small image and one larger file are decoded at a time, within [`most_bytes`]. A file whose
//! cost its header does not bound is decoded in a child process, which calls [`work`].

mod batch;
mod decode;
mod decode_lock;
mod error;
mod file;
mod limits;
mod media;
#[cfg(feature = "pdf")]
mod pdf;
mod permit;
mod raster;
mod resample;
mod scale;
mod weighted_lru;
mod worker;

pub use batch::{Batch, Content, Page};
pub use error::Error;
pub use file::{Digest, File};
pub use limits::{READS_PDFS, most_bytes};
pub use media::{Media, Picture, Settings};
pub use permit::{Cost, Interrupted, Permit};
pub use scale::Size;
pub use weighted_lru::WeightedLru;
pub use worker::{Worker, work};
