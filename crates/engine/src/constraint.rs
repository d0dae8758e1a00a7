//! How grammars and budgets reach sampling, without the engine knowing text.

/// Restricts the next token of a reply. A constraint ends up advanced once for each token of the reply and
/// never for the prompt, however often the request is preempted. It is also advanced through draft tokens,
/// and rolled back.
///
/// It runs on the engine's thread. An error or a panic fails its own request, and no other.
pub trait Constraint: Send {
    /// Writes a bit for each token that may come next, the lowest first; tokens past the last word
    /// may not. `mask` starts empty, and leaving it so allows every token at no cost.
    fn mask(&mut self, mask: &mut Vec<u32>) -> Result<(), String>;

    /// If false, the request's stop tokens are banned next, which needs no mask.
    fn may_stop(&self) -> bool {
        true
    }

    /// Takes a token that the mask allowed, or would have allowed if `mask` had been called. A call that
    /// returns an error still counts as an advance for `roll_back`.
    fn advance(&mut self, token: u32) -> Result<(), String>;

    /// Undoes the last `tokens` advances.
    fn roll_back(&mut self, tokens: usize) -> Result<(), String>;
}

/// Sets a token's bit, lengthening the mask if need be.
pub fn allow(mask: &mut Vec<u32>, token: u32) {
    let word = token as usize / 32;
    mask.resize(mask.len().max(word + 1), 0);
    mask[word] |= 1 << (token % 32);
}
