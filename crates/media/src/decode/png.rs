//! PNG, read without the `image` crate, which keeps every text chunk and all 16 bits of a sample.

use std::io::Cursor;

use image::metadata::Orientation;
use png::{Decoder, Reader, Transformations};

use crate::Size;
use crate::error::{Result, corrupt};
use crate::raster::{Header, Raster};

pub fn open(bytes: &[u8]) -> Result<(Header, Reader<Cursor<&[u8]>>)> {
    let mut decoder = Decoder::new(Cursor::new(bytes));
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    decoder.set_transformations(Transformations::normalize_to_color8());
    let (width, height) = decoder.read_header_info().map_err(corrupt)?.size();
    let size = Size::allowed(width, height)?;
    let reader = decoder.read_info().map_err(corrupt)?;
    let orientation = reader.info().exif_metadata.as_deref().and_then(Orientation::from_exif_chunk);
    Ok((Header { size, orientation: orientation.unwrap_or(Orientation::NoTransforms) }, reader))
}

pub fn read(bytes: &[u8]) -> Result<Raster> {
    let (header, mut reader) = open(bytes)?;
    let mut samples = vec![0; header.size.pixels() * reader.output_color_type().0.samples()];
    reader.next_frame(&mut samples).map_err(corrupt)?;
    Ok(Raster { header, samples })
}
