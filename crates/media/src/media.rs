//! Decodes files in turn, and remembers the results, since a client resends its whole conversation.

use std::sync::Arc;

use crate::error::{Error, Result, refuse};
use crate::limits::{IMAGE_BYTES, KEPT_FACTS, KEPT_PIXEL_BYTES, MIB, PDF_BYTES};
use crate::scale::Scale;
use crate::turn::Turn;
use crate::weighted_lru::WeightedLru;
use crate::worker::{self, Job, Stop, Task};
use crate::{Batch, Cost, Digest, File, Permit, Size, Worker, decode};

/// The least that a remembered PDF weighs, which limits how many there are.
const LIGHTEST_PDF: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Pixels along a token's side.
    pub token_edge: usize,
    /// No image is given to the model with more.
    pub max_pixels: usize,
    /// Decodes PDFs and large images. With `None` they are decoded here, with no limit on time or memory.
    pub worker: Option<Worker>,
}

/// Its methods block. Nothing that it remembers under one salt is found under another.
pub struct Media {
    scale: Scale,
    worker: Option<Worker>,
    /// For headers and small images.
    small_turn: Turn,
    large_turn: Turn,
    sizes: WeightedLru<Digest, Size>,
    /// Images that have been decoded to their end.
    sound: WeightedLru<Digest, ()>,
    pixels: WeightedLru<Digest, Arc<Vec<u8>>>,
    pdfs: WeightedLru<Digest, Arc<[Sheet]>>,
}

/// A page's text, and its picture as a PNG.
pub(crate) type Sheet = (String, File);

/// An image whose header has been read.
#[derive(Clone)]
pub struct Picture {
    media: Arc<Media>,
    key: Digest,
    file: File,
    original: Size,
}

impl Media {
    pub fn new(Settings { token_edge, max_pixels, worker }: Settings) -> Arc<Self> {
        Arc::new(Self {
            scale: Scale { token_edge, max_pixels },
            worker,
            small_turn: Turn::default(),
            large_turn: Turn::default(),
            sizes: WeightedLru::new(KEPT_FACTS),
            sound: WeightedLru::new(KEPT_FACTS),
            pixels: WeightedLru::new(KEPT_PIXEL_BYTES),
            pdfs: WeightedLru::new(PDF_BYTES),
        })
    }

    /// Of scaled pixels and rendered pages.
    pub fn cached_bytes(&self) -> usize {
        self.pixels.weight() + self.pdfs.weight()
    }

    /// For the files of one request.
    pub fn batch<'a>(self: &'a Arc<Self>, salt: &'a [u8], permit: &'a Permit) -> Batch<'a> {
        Batch::new(self, salt, permit)
    }

    pub(crate) fn picture(self: &Arc<Self>, file: &File, salt: &[u8], permit: &Permit) -> Result<Picture> {
        check_length(file, IMAGE_BYTES)?;
        let key = key(file, salt);
        let measure = |_: Stop| Ok((decode::measure(file.bytes())?, 1));
        let original = self.recall(&self.sizes, key, Cost::SmallImage, Some(permit), measure)?;
        Ok(Picture { media: Arc::clone(self), key, file: file.clone(), original })
    }

    /// Renders nothing if there are more than `room` pages.
    pub(crate) fn sheets(
        &self,
        file: &File,
        salt: &[u8],
        room: usize,
        permit: &Permit,
    ) -> Result<Arc<[Sheet]>> {
        check_length(file, PDF_BYTES)?;
        self.recall(&self.pdfs, key(file, salt), Cost::LargeFile, Some(permit), |stop| {
            let job = Job { task: Task::Pdf { room }, scale: self.scale };
            let mut pieces =
                worker::run(self.worker.as_ref(), job, file.bytes(), PDF_BYTES, stop)?.into_iter();
            let sheet = || {
                let (text, png) = (pieces.next()?, pieces.next()?);
                Some((String::from_utf8_lossy(&text).into_owned(), File::new(png)))
            };
            let sheets: Arc<[Sheet]> = std::iter::from_fn(sheet).collect();
            let weight = weight(&sheets).max(LIGHTEST_PDF);
            Ok((sheets, weight))
        })
    }

    /// `make` also gives the value's weight. What is remembered does not wait for a turn. A caller
    /// with no permit is urgent, and another's worker is stopped for it and started again.
    fn recall<T: Clone>(
        &self,
        kept: &WeightedLru<Digest, T>,
        key: Digest,
        cost: Cost,
        permit: Option<&Permit>,
        make: impl Fn(Stop) -> Result<(T, usize)>,
    ) -> Result<T> {
        let turn = if cost == Cost::LargeFile { &self.large_turn } else { &self.small_turn };
        let stop = || permit.is_some_and(|permit| permit.check().is_err() || turn.is_needed_urgently());
        loop {
            if let Some(known) = kept.get(&key) {
                return Ok(known);
            }
            let _turn = match permit {
                Some(permit) => permit.require(cost).and_then(|()| turn.take(permit))?,
                None => turn.take_urgently(),
            };
            if let Some(made_meanwhile) = kept.get(&key) {
                return Ok(made_meanwhile);
            }
            let (value, weight) = match make(&stop) {
                Err(Error::Interrupted(_)) => continue,
                made => made?,
            };
            kept.insert(key, weight, value.clone());
            return Ok(value);
        }
    }
}

impl Picture {
    pub fn file(&self) -> &File {
        &self.file
    }

    /// As the model sees it: upright, and whole tokens on each side.
    pub fn size(&self) -> Size {
        self.media.scale.fit(self.original)
    }

    /// Decodes it, unless it is known to be sound.
    pub fn check(&self, permit: &Permit) -> Result<()> {
        self.media.sound.get(&self.key).map(Ok).unwrap_or_else(|| self.decode(Some(permit)).map(drop))
    }

    /// Rows of red, green and blue bytes. It goes before the files of requests that are not yet queued.
    pub fn rgb(&self) -> Result<Arc<Vec<u8>>> {
        self.decode(None)
    }

    fn decode(&self, permit: Option<&Permit>) -> Result<Arc<Vec<u8>>> {
        let (media, bytes, size) = (&*self.media, self.file.bytes(), self.size());
        let length = 3 * size.pixels();
        let cost = if decode::is_small(bytes, self.original) { Cost::SmallImage } else { Cost::LargeFile };
        media.recall(&media.pixels, self.key, cost, permit, |stop| {
            let rgb = if decode::is_bounded(bytes, self.original) {
                decode::rgb(bytes, size)?
            } else {
                let mut pieces = worker::run(
                    media.worker.as_ref(),
                    Job { task: Task::Image, scale: media.scale },
                    bytes,
                    length,
                    stop,
                )?;
                let whole = pieces.pop().filter(|rgb| rgb.len() == length);
                whole.ok_or_else(|| Error::NoWorker("it is another version".into()))?
            };
            media.sound.insert(self.key, 1, ());
            Ok((Arc::new(rgb), length))
        })
    }
}

pub(crate) fn weight(sheets: &[Sheet]) -> usize {
    sheets.iter().map(|(text, png)| text.len() + png.bytes().len()).sum()
}

fn key(file: &File, salt: &[u8]) -> Digest {
    blake3::keyed_hash(&file.digest(), salt).into()
}

fn check_length(file: &File, limit: usize) -> Result<()> {
    match file.bytes().len() {
        length if length > limit => {
            refuse(format!("the file has {length} bytes, but at most {} MiB are allowed", limit / MIB))
        }
        _ => Ok(()),
    }
}
