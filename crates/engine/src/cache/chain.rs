//! Tokens, with keys that name their prefixes.

use riffle_ops::PAGE_TOKENS;

use crate::disk::Key;

pub struct Chain {
    pub tokens: Vec<u32>,
    /// `keys[n]` names the salt and the first `n` pages. It lags behind `tokens` until `seal`.
    keys: Vec<Key>,
}

impl Chain {
    pub fn new(salt: &[u8], tokens: Vec<u32>) -> Self {
        let mut chain = Self { tokens, keys: vec![blake3::derive_key("riffle prefix cache, root", salt)] };
        chain.seal();
        chain
    }

    /// Names the pages that have filled up since the last call.
    pub fn seal(&mut self) {
        for page in self.tokens.chunks_exact(PAGE_TOKENS).skip(self.keys.len() - 1) {
            self.keys.push(link(&self.keys[self.keys.len() - 1], page));
        }
    }

    /// Names the first `len` tokens, and the page that they end in.
    pub fn key(&self, len: usize) -> Key {
        let whole = &self.keys[len / PAGE_TOKENS];
        match len % PAGE_TOKENS {
            0 => *whole,
            rest => link(whole, &self.tokens[len - rest..len]),
        }
    }

    /// Names a page as the first `len` tokens fill it.
    pub fn page_key(&self, index: usize, len: usize) -> Key {
        self.key(len.min((index + 1) * PAGE_TOKENS))
    }

    pub fn prefix(&self, len: usize) -> Self {
        Self { tokens: self.tokens[..len].to_vec(), keys: self.keys[..=len / PAGE_TOKENS].to_vec() }
    }

    pub fn truncate(&mut self, len: usize) {
        self.tokens.truncate(len);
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
        start + rest.take_while(|(ours, theirs)| ours == theirs).count()
    }
}

fn link(before: &Key, tokens: &[u32]) -> Key {
    blake3::keyed_hash(before, bytemuck::cast_slice(tokens)).into()
}

/// Names one part of the state after a prefix. Five bytes cannot be mistaken for tokens.
pub fn state_key(prefix: &Key, part: usize) -> Key {
    let [a, b, c, d] = (part as u32).to_le_bytes();
    blake3::keyed_hash(prefix, &[b's', a, b, c, d]).into()
}
