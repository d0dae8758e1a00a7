//! The rare tokens of one sequence. They follow from its tokens alone, so no snapshot needs to hold them.

use super::{CONTEXT_TOKENS, FrequentTokens, Listed};

/// How far back rare tokens are looked for, so that the search does not grow with the context.
const SEARCHED: usize = 32 << 10;
/// The shortlist serves while the `RECENT` tokens have no more than one different rare token in `RARITY`. English and
/// code have about one in 50. Other languages have one in 2 to 7, and too many of those are new to the context.
const RECENT: usize = 128;
const RARITY: usize = 16;

#[derive(Clone)]
pub struct ContextTokens {
    /// The latest rare tokens.
    pub listed: Listed,
    /// Whether the shortlist is likely to hold the tokens that come next.
    pub is_covered: bool,
}

impl ContextTokens {
    pub const EMPTY: Self = Self { listed: [None; CONTEXT_TOKENS], is_covered: true };

    pub fn update(&mut self, tokens: &[u32], frequent: &FrequentTokens) {
        let (mut found, mut count, mut recent) = ([0; CONTEXT_TOKENS], 0, 0);
        for (age, &token) in tokens.iter().rev().take(SEARCHED).enumerate() {
            if !frequent.contains(token) && !found[..count].contains(&token) {
                found[count] = token;
                count += 1;
                recent += usize::from(age < RECENT);
                if count == CONTEXT_TOKENS {
                    break;
                }
            }
        }
        self.is_covered = recent * RARITY <= tokens.len().min(RECENT);
        let found = &found[..count];
        self.listed.iter_mut().for_each(|entry| *entry = entry.filter(|token| found.contains(token)));
        for &token in found {
            if !self.listed.contains(&Some(token)) {
                *self.listed.iter_mut().find(|entry| entry.is_none()).expect("all that were found fit") =
                    Some(token);
            }
        }
    }
}
