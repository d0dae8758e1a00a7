//! The files of one request, and the limits that they share.

use std::sync::Arc;

use crate::error::{Result, refuse};
use crate::file::Format;
use crate::limits::{IMAGES, MIB, NO_PDFS, PDF_BYTES, READS_PDFS, check_page_count};
use crate::media::weight;
use crate::{File, Media, Permit, Picture};

pub struct Batch<'a> {
    media: &'a Arc<Media>,
    salt: &'a [u8],
    permit: &'a Permit,
    images: usize,
    page_bytes: usize,
}

pub enum Content {
    Image(Picture),
    Pdf(Vec<Page>),
}

pub struct Page {
    /// Empty for a scan.
    pub text: String,
    pub picture: Picture,
}

impl Media {
    /// For the files of one request.
    pub fn batch<'a>(self: &'a Arc<Self>, salt: &'a [u8], permit: &'a Permit) -> Batch<'a> {
        Batch { media: self, salt, permit, images: 0, page_bytes: 0 }
    }
}

impl Batch<'_> {
    /// Reads only an image's header, but renders a PDF.
    pub fn open(&mut self, file: &File) -> Result<Content> {
        let room = IMAGES - self.images;
        if Format::of(file.bytes()) != Some(Format::Pdf) {
            if room == 0 {
                return refuse(format!("a request may have at most {IMAGES} images and PDF pages"));
            }
            self.images += 1;
            return self.media.picture(file, self.salt, self.permit).map(Content::Image);
        }
        if !READS_PDFS {
            return refuse(NO_PDFS);
        }
        let rendered_pages = self.media.rendered_pages(file, self.salt, room, self.permit)?;
        check_page_count(rendered_pages.len(), room)?;
        self.images += rendered_pages.len();
        self.page_bytes += weight(&rendered_pages);
        if self.page_bytes > PDF_BYTES {
            return refuse(format!("a request's PDF pages may take at most {} MiB", PDF_BYTES / MIB));
        }
        let pages = rendered_pages.iter().map(|(text, png)| {
            Ok(Page { text: text.clone(), picture: self.media.picture(png, self.salt, self.permit)? })
        });
        pages.collect::<Result<_>>().map(Content::Pdf)
    }
}
