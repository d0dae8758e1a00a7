//! Tokens, with keys that name their prefixes.

use std::ops::Range;

use riffle_ops::PAGE_TOKENS;

use crate::disk::Key;

pub struct Chain {
    pub tokens: Vec<u32>,
    /// Where each image starts, and what names it. Their tokens are all alike.
    images: Vec<(usize, Key)>,
    /// `keys[n]` names the salt and the first `n` pages. It lags behind `tokens` until `seal`.
    keys: Vec<Key>,
}

impl Chain {
    pub fn new(salt: &[u8], tokens: Vec<u32>, images: Vec<(usize, Key)>) -> Self {
        let mut chain =
            Self { tokens, images, keys: vec![blake3::derive_key("riffle prefix cache, root", salt)] };
        chain.seal();
        chain
    }

    /// Names the pages that have filled up since the last call.
    pub fn seal(&mut self) {
        for page in self.keys.len() - 1..self.tokens.len() / PAGE_TOKENS {
            self.keys.push(self.link(page, PAGE_TOKENS));
        }
    }

    /// Names the first `len` tokens, and the page that they end in.
    pub fn key(&self, len: usize) -> Key {
        match len % PAGE_TOKENS {
            0 => self.keys[len / PAGE_TOKENS],
            rest => self.link(len / PAGE_TOKENS, rest),
        }
    }

    /// Names a page as the first `len` tokens fill it.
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

    /// How many leading tokens the two have in common. With different salts, none.
    pub fn shared(&self, other: &Self) -> usize {
        let (mut low, mut high) = (0, self.keys.len().min(other.keys.len()));
        while low < high {
            let middle = low.midpoint(high);
            if self.keys[middle] == other.keys[middle] { low = middle + 1 } else { high = middle }
        }
        let Some(pages) = low.checked_sub(1) else { return 0 };
        let start = pages * PAGE_TOKENS;
        let rest = self.tokens[start..].iter().zip(&other.tokens[start..]);
        let end = start + rest.take_while(|(ours, theirs)| ours == theirs).count();
        let [ours, theirs] = [self, other].map(|chain| chain.images_in(start..end));
        let alike = ours.iter().zip(theirs).take_while(|(ours, theirs)| ours == theirs).count();
        [ours, theirs].iter().filter_map(|images| images.get(alike)).fold(end, |end, &(at, _)| end.min(at))
    }

    /// Names the pages before `page`, and its first `len` tokens.
    fn link(&self, page: usize, len: usize) -> Key {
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

    /// Those that start among these tokens.
    fn images_in(&self, tokens: Range<usize>) -> &[(usize, Key)] {
        let before = |index| self.images.partition_point(|&(at, _)| at < index);
        &self.images[before(tokens.start)..before(tokens.end)]
    }
}

/// Names one part of the state after a prefix. Five bytes cannot be mistaken for tokens.
pub fn state_key(prefix: &Key, part: usize) -> Key {
    let [a, b, c, d] = (part as u32).to_le_bytes();
    blake3::keyed_hash(prefix, &[b's', a, b, c, d]).into()
}
