//! An image's header and its pixels, whatever its format. Of an animation, the first frame.

mod framing;
mod png;

use std::io::Cursor;
use std::panic::{UnwindSafe, catch_unwind};

use image::codecs::{gif::GifDecoder, jpeg::JpegDecoder, webp::WebPDecoder};
use image::{ImageDecoder, ImageError, Limits};

use crate::Size;
use crate::error::{Result, corrupt, refuse};
use crate::file::Format;
use crate::limits::{SMALL_IMAGE_BYTES, SMALL_IMAGE_PIXELS};
use crate::raster::{Header, Raster};
use crate::resample::resample;

/// A progressive CMYK JPEG takes 11 bytes a pixel, and a GIF up to 9.
const MOST_BOUNDED_PIXELS: usize = 1 << 24;

/// Whether decoding is sure to fit the memory set aside for it. A WebP's header does not limit the
/// tables and frames behind it.
pub fn is_bounded(bytes: &[u8], size: Size) -> bool {
    match Format::of(bytes) {
        Some(Format::Png) => true,
        Some(Format::Jpeg | Format::Gif) => size.pixels() <= MOST_BOUNDED_PIXELS,
        _ => false,
    }
}

/// Whether decoding is sure to be quick. A GIF's frame may be larger than its header says.
pub fn is_small(bytes: &[u8], size: Size) -> bool {
    matches!(Format::of(bytes), Some(Format::Png | Format::Jpeg))
        && bytes.len() <= SMALL_IMAGE_BYTES
        && size.pixels() <= SMALL_IMAGE_PIXELS
}

/// The size of the image when it is upright.
pub fn measure(bytes: &[u8]) -> Result<Size> {
    guarded(|| match Format::of(bytes) {
        Some(Format::Png) => Ok(png::open(bytes)?.0.upright()),
        _ => Ok(open(bytes)?.0.upright()),
    })
}

/// Rows of red, green and blue bytes.
pub fn rgb(bytes: &[u8], size: Size) -> Result<Vec<u8>> {
    guarded(|| match Format::of(bytes) {
        Some(Format::Png) => Ok(resample(&png::read(bytes)?, size)),
        _ => Ok(resample(&read(bytes)?, size)),
    })
}

/// A decoder's panic must not take down the caller's thread, which may be the engine's.
fn guarded<T>(work: impl FnOnce() -> Result<T> + UnwindSafe) -> Result<T> {
    catch_unwind(work).unwrap_or_else(|_| Err(corrupt("its decoder failed")))
}

fn open(bytes: &[u8]) -> Result<(Header, Box<dyn ImageDecoder + '_>)> {
    let reader = Cursor::new(bytes);
    let mut decoder: Box<dyn ImageDecoder> = match Format::of(bytes) {
        Some(Format::Jpeg) if framing::is_whole_jpeg(bytes) => {
            Box::new(JpegDecoder::new(reader).map_err(corrupt)?)
        }
        Some(Format::WebP) if framing::is_whole_webp(bytes) => {
            Box::new(WebPDecoder::new(reader).map_err(corrupt)?)
        }
        Some(Format::Jpeg | Format::WebP) => return Err(corrupt("it is cut short")),
        Some(Format::Gif) => Box::new(GifDecoder::new(reader).map_err(corrupt)?),
        _ => return refuse("the file is not a PNG, JPEG, WebP or GIF image, or a PDF"),
    };
    let (width, height) = decoder.dimensions();
    let size = Size::allowed(width, height)?;
    Ok((Header { size, orientation: decoder.orientation().map_err(corrupt)? }, decoder))
}

fn read(bytes: &[u8]) -> Result<Raster> {
    let (header, mut decoder) = open(bytes)?;
    // A GIF's frame has a size of its own.
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(4 * header.size.pixels().max(MOST_BOUNDED_PIXELS) as u64);
    decoder.set_limits(limits).map_err(corrupt)?;
    let mut samples = vec![0; decoder.total_bytes() as usize];
    match decoder.read_image_boxed(&mut samples) {
        Ok(()) => Ok(Raster { header, samples }),
        Err(ImageError::Limits(_)) => Err(corrupt("a frame is larger than the image")),
        Err(error) => Err(corrupt(error)),
    }
}
