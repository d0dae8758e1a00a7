//! A sequence's tokens, with a chained hash for each KV page. Equal hashes mean equal prefixes.

use std::ops::Range;

use riffle_ops::PAGE_TOKENS;

use crate::disk::Key;

pub struct BlockHashes {
    pub tokens: Vec<u32>,
    /// The first token and the hash of each image. Token ids alone cannot tell images apart.
    images: Vec<(usize, Key)>,
    /// `keys[n]` hashes the salt and the first `n` pages. It lags behind `tokens` until `hash_full_pages`.
    keys: Vec<Key>,
}

impl BlockHashes {
    pub fn new(salt: &[u8], tokens: Vec<u32>, images: Vec<(usize, Key)>) -> Self {
        let mut hashes =
            Self { tokens, images, keys: vec![blake3::derive_key("riffle prefix cache, root", salt)] };
        hashes.hash_full_pages();
        hashes
    }

    /// Hashes the pages that have filled up since the last call.
    pub fn hash_full_pages(&mut self) {
        for page in self.keys.len() - 1..self.tokens.len() / PAGE_TOKENS {
            self.keys.push(self.hash_page(page, PAGE_TOKENS));
        }
    }

    /// The hash of the first `len` tokens, which is also the key of the page that they end in.
    pub fn key(&self, len: usize) -> Key {
        match len % PAGE_TOKENS {
            0 => self.keys[len / PAGE_TOKENS],
            rest => self.hash_page(len / PAGE_TOKENS, rest),
        }
    }

    /// The key of page `index` in a prefix of `len` tokens.
    pub fn page_key(&self, index: usize, len: usize) -> Key {
        self.key(len.min((index + 1) * PAGE_TOKENS))
    }

    pub fn prefix(&self, len: usize) -> Self {
        let images = self.images_in(0..len).to_vec();
        Self { tokens: self.tokens[..len].to_vec(), images, keys: self.keys[..=len / PAGE_TOKENS].to_vec() }
    }

    pub fn truncate(&mut self, len: usize) {
        self.tokens.truncate(len);
        self.images.retain(|&(at, _)| at < len);
        self.keys.truncate(len / PAGE_TOKENS + 1);
    }

    /// How many leading tokens two sequences have in common. With different salts, none.
    pub fn common_prefix_len(&self, other: &Self) -> usize {
        let (mut low, mut high) = (0, self.keys.len().min(other.keys.len()));
        while low < high {
            let middle = low.midpoint(high);
            if self.keys[middle] == other.keys[middle] { low = middle + 1 } else { high = middle }
        }
        let Some(pages) = low.checked_sub(1) else { return 0 };
        let start = pages * PAGE_TOKENS;
        let rest = self.tokens[start..].iter().zip(&other.tokens[start..]);
        let end = start + rest.take_while(|(ours, theirs)| ours == theirs).count();
        let [ours, theirs] = [self, other].map(|hashes| hashes.images_in(start..end));
        let alike = ours.iter().zip(theirs).take_while(|(ours, theirs)| ours == theirs).count();
        [ours, theirs].iter().filter_map(|images| images.get(alike)).fold(end, |end, &(at, _)| end.min(at))
    }

    /// Hashes the first `len` tokens of `page` onto the hash of the pages before it.
    fn hash_page(&self, page: usize, len: usize) -> Key {
        let range = page * PAGE_TOKENS..page * PAGE_TOKENS + len;
        let text = blake3::keyed_hash(&self.keys[page], bytemuck::cast_slice(&self.tokens[range.clone()]));
        // 33 bytes cannot be mistaken for tokens.
        self.images_in(range).iter().fold(text.into(), |before, (at, image)| {
            blake3::Hasher::new_keyed(&before)
                .update(&[(at % PAGE_TOKENS) as u8])
                .update(image)
                .finalize()
                .into()
        })
    }

    /// The images that start among these tokens.
    fn images_in(&self, tokens: Range<usize>) -> &[(usize, Key)] {
        let before = |index| self.images.partition_point(|&(at, _)| at < index);
        &self.images[before(tokens.start)..before(tokens.end)]
    }
}

/// The key of one part of the snapshot after a prefix. Five bytes cannot be mistaken for tokens.
pub fn state_key(prefix: &Key, part: usize) -> Key {
    let [a, b, c, d] = (part as u32).to_le_bytes();
    blake3::keyed_hash(prefix, &[b's', a, b, c, d]).into()
}
