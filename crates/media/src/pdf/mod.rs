//! Renders a PDF's pages. hayro limits neither its time nor its memory, so this is for the worker.

mod text;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hayro::hayro_interpret::{InterpreterSettings, InterpreterWarning};
use hayro::hayro_syntax::page::Page;
use hayro::hayro_syntax::{LoadPdfError, Pdf};
use hayro::vello_cpu::Pixmap;
use hayro::vello_cpu::color::palette::css::WHITE;
use hayro::{PixmapSettings, RenderCache, RenderSettings};
use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::{ExtendedColorType, ImageEncoder};

use crate::Size;
use crate::error::{Error, Result, refuse};
use crate::limits::{RATIO, check_page_count};
use crate::scale::Scale;

const PAGE_PIXELS: usize = 1 << 20;
/// 216 dots an inch. A small page gains nothing from more tokens.
const MOST_PIXELS_A_POINT: f32 = 3.0;
/// In pixels: enough for any page to fill its budget.
const LONGEST_SIDE: f32 = 16384.0;

/// Gives `send` each page's text, and then its picture as a PNG.
pub fn render(bytes: Vec<u8>, scale: Scale, room: usize, mut send: impl FnMut(&[u8])) -> Result<()> {
    let pdf = match Pdf::new(bytes) {
        Ok(pdf) if !pdf.pages().is_empty() => pdf,
        Err(LoadPdfError::Decryption(_)) => {
            return refuse("the PDF is encrypted: send it without a password");
        }
        _ => return refuse("the PDF is corrupt: no pages were found in it"),
    };
    check_page_count(pdf.pages().len(), room)?;
    let scale = Scale { max_pixels: scale.max_pixels.min(PAGE_PIXELS), ..scale };
    for page in pdf.pages().iter() {
        let png = picture(page, scale)?;
        send(text::of(page).as_bytes());
        send(&png);
    }
    Ok(())
}

/// Drawn at the size that the model sees, so that it is not resampled.
fn picture<'a>(page: &'a Page<'a>, scale: Scale) -> Result<Vec<u8>> {
    let (width, height) = page.render_dimensions();
    if !(1.0..=RATIO as f32).contains(&(width.max(height) / width.min(height))) {
        return refuse(format!("a page of the PDF is more than {RATIO} times as long as it is wide"));
    }
    let zoom = MOST_PIXELS_A_POINT.min(LONGEST_SIDE / width.max(height));
    let size =
        scale.fit(Size { width: (width * zoom).ceil() as usize, height: (height * zoom).ceil() as usize });
    // hayro rounds the size down.
    let stretch = |pixels: usize, points: f32| (pixels as f32 + 0.01) / points;
    let canvas = PixmapSettings {
        x_scale: stretch(size.width, width),
        y_scale: stretch(size.height, height),
        bg_color: WHITE,
    };
    compress(&draw(page, &canvas)?)
}

fn compress(pixmap: &Pixmap) -> Result<Vec<u8>> {
    let pixels = pixmap.data().iter();
    let (samples, colour): (Vec<u8>, _) =
        if pixels.clone().all(|pixel| pixel.r == pixel.g && pixel.g == pixel.b) {
            (pixels.map(|pixel| pixel.r).collect(), ExtendedColorType::L8)
        } else {
            (pixels.flat_map(|pixel| [pixel.r, pixel.g, pixel.b]).collect(), ExtendedColorType::Rgb8)
        };
    let mut png = Vec::new();
    PngEncoder::new_with_quality(&mut png, CompressionType::Level(2), FilterType::Sub)
        .write_image(&samples, pixmap.width().into(), pixmap.height().into(), colour)
        .map_err(|error| Error::Refused(format!("a page of the PDF cannot be drawn: {error}")))?;
    Ok(png)
}

/// hayro leaves out an image that it cannot decode, and the model would take the gap for the page.
fn draw<'a>(page: &'a Page<'a>, canvas: &PixmapSettings) -> Result<Pixmap> {
    let has_gap = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&has_gap);
    let warning_sink = Arc::new(move |warning| {
        flag.fetch_or(matches!(warning, InterpreterWarning::ImageDecodeFailure), Relaxed);
    });
    let settings = InterpreterSettings { warning_sink, ..InterpreterSettings::default() };
    // A cache that outlived the page would grow with the document.
    let pixmap = hayro::render(page, &RenderCache::new(), &settings, &RenderSettings::default(), canvas);
    if has_gap.load(Relaxed) { refuse("an image in the PDF is corrupt or too large") } else { Ok(pixmap) }
}
