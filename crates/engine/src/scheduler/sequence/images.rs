//! A prompt's images: the hash of each, and the M-RoPE positions that they give the prompt's tokens.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::disk::Key;
use crate::{Grid, Image};

pub struct PlacedImage {
    pub image: Image,
    /// The image's key in the encoder cache. It is salted like the prefix cache, so the same requests share
    /// both.
    pub key: Key,
    /// The position of the image's first token. Positions lag behind indices, since an image advances them
    /// only by its longer side.
    position: usize,
}

pub struct Images(Vec<PlacedImage>);

impl Images {
    /// `salt` is `None` for a request that avoids the cache.
    pub fn new(images: Vec<Image>, salt: Option<&[u8]>) -> Self {
        static UNSHARED: AtomicU64 = AtomicU64::new(0);
        let root = match salt {
            Some(salt) => blake3::derive_key("riffle images, shared", salt),
            None => {
                blake3::derive_key("riffle images, unshared", &UNSHARED.fetch_add(1, Relaxed).to_le_bytes())
            }
        };
        let mut lag = 0;
        let place = |image: Image| {
            let Grid { rows, columns } = image.grid;
            let sides = [rows as u64, columns as u64].map(u64::to_le_bytes);
            let key = blake3::Hasher::new_keyed(&root)
                .update(&image.digest)
                .update(sides.as_flattened())
                .finalize();
            let position = image.at - lag;
            lag += rows * columns - rows.max(columns);
            PlacedImage { image, key: key.into(), position }
        };
        Self(images.into_iter().map(place).collect())
    }

    /// The images that have tokens at `index` or later.
    pub fn from(&self, index: usize) -> &[PlacedImage] {
        &self.0[self.0.partition_point(|placed| placed.image.tokens().end <= index)..]
    }

    pub fn at(&self, index: usize) -> Option<&PlacedImage> {
        self.from(index).first().filter(|placed| placed.image.at <= index)
    }

    /// A token's time, row and column.
    pub fn position(&self, index: usize) -> [u32; 3] {
        let Some(PlacedImage { image, position, .. }) =
            self.0[..self.0.partition_point(|placed| placed.image.at <= index)].last()
        else {
            return [index as u32; 3];
        };
        let (Grid { rows, columns }, cell) = (image.grid, index - image.at);
        let offsets = match cell.checked_sub(rows * columns) {
            None => [0, cell / columns, cell % columns],
            Some(later) => [rows.max(columns) + later; 3],
        };
        offsets.map(|offset| (position + offset) as u32)
    }
}
