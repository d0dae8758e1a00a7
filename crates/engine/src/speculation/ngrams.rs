//! N-gram drafting (prompt lookup): finds an earlier place where a text ended as it does now.

/// The lengths of the endings that are indexed.
const ORDERS: [usize; 3] = [SHORTEST_MATCH, 4, 12];
pub const SHORTEST_MATCH: usize = 2;
/// A match this long is as good as any, and is followed for as long as it holds.
pub const LONG_MATCH: usize = 32;
/// The table is sized for a reply this long. In a longer one, old entries are lost sooner.
const USUAL_REPLY: usize = 8 << 10;
const MAX_ENTRIES: usize = 1 << 19;

pub struct Ngrams {
    /// By hash, where each ending was last seen to end. Collisions are found out by comparing tokens.
    ends: Box<[u32]>,
    best: Option<Match>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    /// The index of the token that came next.
    pub next: usize,
    pub len: usize,
}

impl Match {
    /// The match one token on, if `text` has just gone on as `source` did.
    pub fn followed(self, source: &[u32], text: &[u32]) -> Option<Self> {
        (text.last() == Some(&source[self.next])).then_some(Self { next: self.next + 1, len: self.len + 1 })
    }
}

/// How many of their last tokens two texts share, up to [`LONG_MATCH`].
pub fn match_len(a: &[u32], b: &[u32]) -> usize {
    a.iter().rev().zip(b.iter().rev()).take(LONG_MATCH).take_while(|(a, b)| a == b).count()
}

impl Ngrams {
    /// `limit` is the most tokens that the text will have.
    pub fn new(prompt: &[u32], limit: usize) -> Self {
        let entries = 2 * ORDERS.len() * limit.min(prompt.len() + USUAL_REPLY);
        let ends = vec![0; entries.next_power_of_two().min(MAX_ENTRIES)].into();
        let mut ngrams = Self { ends, best: None };
        (1..prompt.len()).for_each(|len| _ = ngrams.index(&prompt[..len]));
        ngrams.note_latest(prompt);
        ngrams
    }

    pub fn best(&self) -> Option<Match> {
        self.best
    }

    /// Takes note of the last token of `text`. A copy under way gives way only to a longer match.
    pub fn note_latest(&mut self, text: &[u32]) {
        self.best = self.best.and_then(|best| best.followed(text, text));
        // The shortest ending comes first, since its place is the latest.
        for next in self.index(text) {
            let len = match_len(&text[..next], text);
            if next < text.len() && len > self.best.map_or(SHORTEST_MATCH - 1, |best| best.len) {
                self.best = Some(Match { next, len });
            }
        }
    }

    /// Records the endings of `text`, and returns where they were seen before, or 0.
    fn index(&mut self, text: &[u32]) -> [usize; ORDERS.len()] {
        let (mut hash, mut hashed) = (1_u64, 0);
        ORDERS.map(|order| {
            let Some(start) = text.len().checked_sub(order) else { return 0 };
            for &token in &text[start..text.len() - hashed] {
                hash = (hash.rotate_left(23) ^ u64::from(token)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            }
            hashed = order;
            let entry = (hash >> 40) as usize & (self.ends.len() - 1);
            std::mem::replace(&mut self.ends[entry], text.len() as u32) as usize
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_rng::TestRng;

    fn best(text: &[u32]) -> Option<Match> {
        Ngrams::new(text, 1000).best()
    }

    #[test]
    fn the_longest_match_wins_and_then_the_latest() {
        assert_eq!(best(&[7]), None);
        assert_eq!(best(&[1, 2, 3, 2]), None);
        assert_eq!(best(&[1, 2, 8, 1, 2, 9, 1, 2]), Some(Match { next: 5, len: 2 }));
        assert_eq!(best(&[5, 6, 1, 2, 8, 1, 2, 9, 5, 6, 1, 2]), Some(Match { next: 4, len: 4 }));
        assert_eq!(best(&[3, 3, 3, 3]), Some(Match { next: 3, len: 3 }));
    }

    #[test]
    fn a_copy_is_followed_past_a_later_lookalike_and_found_again_after_an_edit() {
        let mut file = TestRng::new(1).tokens(30_000, 50_000);
        file.copy_within(150..190, 20_000);
        let (mut text, mut ngrams) = (file.clone(), Ngrams::new(&file, 40_000));
        let mut lost = Vec::new();
        for (index, &token) in file.iter().enumerate().take(400).skip(100) {
            if ngrams.best().is_none_or(|best| best.next != index) {
                lost.push(index);
            }
            text.push(if index == 300 { 50_000 } else { token });
            ngrams.note_latest(&text);
        }
        assert!(lost.starts_with(&[100, 101]) && lost.contains(&301), "{lost:?}");
        assert!(lost.iter().all(|index| matches!(index, 100..104 | 301..305)), "{lost:?}");
    }
}
