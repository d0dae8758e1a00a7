//! A sequence's tokens, with a chained hash for each KV page. Equal hashes mean equal prefixes.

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
            self.keys.push(self.suffix(page).key((page + 1) * PAGE_TOKENS));
        }
    }

    /// The hash of the first `len` tokens, which is also the key of the page that they end in.
    pub fn key(&self, len: usize) -> Key {
        match len % PAGE_TOKENS {
            0 => self.keys[len / PAGE_TOKENS],
            _ => self.suffix(len / PAGE_TOKENS).key(len),
        }
    }

    /// The hash of the salt and the first `n` pages, for each `n`.
    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    /// The keys of the full pages of the first `len` tokens.
    pub fn page_keys(&self, len: usize) -> &[Key] {
        &self.keys[1..1 + len / PAGE_TOKENS]
    }

    pub fn suffix(&self, page: usize) -> Suffix<'_> {
        let start = page * PAGE_TOKENS;
        Suffix { before: &self.keys[page], start, tokens: &self.tokens[start..], images: &self.images }
    }

    /// How many leading tokens two sequences have in common. With different salts, none.
    pub fn common_prefix_len(&self, other: &Self) -> usize {
        let (mut low, mut high) = (0, self.keys.len().min(other.keys.len()));
        while low < high {
            let middle = low.midpoint(high);
            if self.keys[middle] == other.keys[middle] { low = middle + 1 } else { high = middle }
        }
        low.checked_sub(1).map_or(0, |page| self.suffix(page).common_end(other.suffix(page)))
    }
}

/// A sequence from the start of one of its pages. Every position is counted from the sequence's own start.
#[derive(Clone, Copy)]
pub struct Suffix<'a> {
    /// The hash of all that comes before `start`.
    pub before: &'a Key,
    pub start: usize,
    pub tokens: &'a [u32],
    /// Images that start outside `tokens` are ignored.
    pub images: &'a [(usize, Key)],
}

impl<'a> Suffix<'a> {
    /// The hash of the sequence up to `end`, which is at most a page beyond `start`.
    pub fn key(self, end: usize) -> Key {
        let text = blake3::keyed_hash(self.before, bytemuck::cast_slice(&self.tokens[..end - self.start]));
        // 33 bytes cannot be mistaken for tokens.
        self.images_before(end).iter().fold(text.into(), |before, (at, image)| {
            blake3::Hasher::new_keyed(&before)
                .update(&[(at % PAGE_TOKENS) as u8])
                .update(image)
                .finalize()
                .into()
        })
    }

    /// Where two suffixes of the same `start` first differ, or one of them ends.
    pub fn common_end(self, other: Self) -> usize {
        let pairs = self.tokens.iter().zip(other.tokens);
        let end = self.start + pairs.take_while(|(ours, theirs)| ours == theirs).count();
        let [ours, theirs] = [self, other].map(|suffix| suffix.images_before(end));
        let alike = ours.iter().zip(theirs).take_while(|(ours, theirs)| ours == theirs).count();
        [ours, theirs].iter().filter_map(|images| images.get(alike)).fold(end, |end, &(at, _)| end.min(at))
    }

    /// The images that start between `start` and `end`.
    pub fn images_before(self, end: usize) -> &'a [(usize, Key)] {
        let before = |index| self.images.partition_point(|&(at, _)| at < index);
        &self.images[before(self.start)..before(end)]
    }
}

/// The key of one part of the snapshot after a prefix. Five bytes cannot be mistaken for tokens.
pub fn state_key(prefix: &Key, part: usize) -> Key {
    let [a, b, c, d] = (part as u32).to_le_bytes();
    blake3::keyed_hash(prefix, &[b's', a, b, c, d]).into()
}
