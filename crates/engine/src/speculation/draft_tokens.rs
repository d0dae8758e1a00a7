//! A run of draft tokens, with the chance that each is accepted.

pub const MAX_DRAFT_TOKENS: usize = 15;

#[derive(Clone, Copy, Debug, Default)]
pub struct DraftTokens {
    tokens: [u32; MAX_DRAFT_TOKENS],
    /// The probability that each token is accepted, given that all before it are.
    chances: [f64; MAX_DRAFT_TOKENS],
    len: usize,
}

impl DraftTokens {
    pub fn tokens(&self) -> &[u32] {
        &self.tokens[..self.len]
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn chance(&self, depth: usize) -> f64 {
        self.chances[..self.len].get(depth).copied().unwrap_or(0.0)
    }

    pub fn push(&mut self, token: u32, chance: f64) {
        (self.tokens[self.len], self.chances[self.len]) = (token, chance);
        self.len += 1;
    }

    pub fn first(self, count: usize) -> Self {
        Self { len: self.len.min(count), ..self }
    }

    /// The unconditional probability that each token is accepted.
    pub fn gains(&self) -> impl Iterator<Item = f64> {
        self.chances[..self.len].iter().scan(1.0, |so_far, chance| {
            *so_far *= chance;
            Some(*so_far)
        })
    }

    /// The expected number of accepted tokens.
    pub fn worth(&self) -> f64 {
        self.gains().sum()
    }

    /// The tokens that both drafts agree on, then the rest of the more promising draft.
    pub fn merge(mut self, mut other: Self) -> Self {
        let agreed = self.tokens().iter().zip(other.tokens()).take_while(|(a, b)| a == b).count();
        for (ours, theirs) in self.chances[..agreed].iter_mut().zip(&mut other.chances) {
            *ours = ours.max(*theirs);
            *theirs = *ours;
        }
        if other.worth() > self.worth() { other } else { self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft_tokens(tokens: &[u32], chance: f64) -> DraftTokens {
        let mut draft_tokens = DraftTokens::default();
        tokens.iter().for_each(|&token| draft_tokens.push(token, chance));
        draft_tokens
    }

    #[test]
    fn a_copy_extends_a_draft_that_agrees_with_it_and_yields_to_one_that_does_not() {
        let copy = draft_tokens(&[1, 2, 3, 4], 0.5);
        let merged = draft_tokens(&[1, 2], 0.75).merge(copy);
        assert_eq!(merged.gains().collect::<Vec<_>>(), [0.75, 0.5625, 0.28125, 0.140625]);
        assert_eq!(draft_tokens(&[1, 9], 0.9).merge(copy).tokens(), [1, 9]);
        assert_eq!(draft_tokens(&[1, 9], 0.2).merge(copy).tokens(), [1, 2, 3, 4]);
    }
}
