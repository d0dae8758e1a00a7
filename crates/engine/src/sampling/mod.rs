//! Chooses a token, as a pure function of the logits, the history, the seed and the position.
//!
//! The back end applies `penalties` and keeps the top k, `filters` narrows those down, and `gumbel`
//! draws one. No stage depends on the order in which the candidates come.

mod filters;
mod gumbel;
pub mod labels;
mod penalties;
#[cfg(test)]
mod tests;

use riffle_ops::{Adjustment, Candidate, Candidates, Query};

use crate::{Logprobs, Sampling};
use filters::Scale;
use penalties::Penalties;

pub struct Sampler {
    sampling: Sampling,
    /// How many candidates to ask for.
    keep: usize,
    logprobs: Option<usize>,
    penalties: Penalties,
}

impl Sampler {
    /// `limit` is the most tokens that prompt and reply will have together.
    pub fn new(
        sampling: Sampling,
        logprobs: Option<usize>,
        prompt: &[u32],
        limit: usize,
        vocabulary: usize,
    ) -> Self {
        // Min-p and top-k each keep some number of the best, so top-k may as well go first.
        let keep = match (sampling.temperature > 0.0, sampling.top_k) {
            (false, _) => 1,
            (true, 0) => vocabulary,
            (true, top_k) => top_k.min(vocabulary),
        };
        let penalties = Penalties::new(&sampling, prompt, limit.min(vocabulary));
        Self { sampling, keep, logprobs: logprobs.map(|count| count.min(vocabulary)), penalties }
    }

    pub fn ask(&self, query: &mut Query) {
        query.keep = self.keep;
        query.raw_top = self.logprobs;
        self.penalties.write(&mut query.adjustments);
    }

    /// The token at index `position` of the sequence, unless there is none to choose from.
    pub fn choose(&self, answer: &mut Candidates, position: usize) -> Option<(u32, Option<Logprobs>)> {
        let chosen = self.draw(&mut answer.best, position)?;
        let logprobs = self.logprobs.map(|_| Logprobs {
            chosen: chosen.raw - answer.log_total,
            top: answer.raw_top.iter().map(|top| (top.token, top.raw - answer.log_total)).collect(),
        });
        Some((chosen.token, logprobs))
    }

    /// Takes note of the last token of `history`, which has just joined the reply.
    pub fn count_latest(&mut self, history: &[u32]) {
        self.penalties.count_latest(history);
    }

    fn draw(&self, candidates: &mut Vec<Candidate>, position: usize) -> Option<Candidate> {
        let Sampling { temperature, min_p, top_p, seed, .. } = self.sampling;
        let best = candidates.iter().copied().min_by(Candidate::best_first)?;
        if !best.logit.is_finite() {
            return None;
        }
        if self.keep == 1 {
            return Some(best);
        }
        let scale = Scale::new(best.logit, temperature);
        filters::min_p(candidates, scale, min_p);
        filters::top_p(candidates, scale, top_p);
        gumbel::draw(candidates, scale, seed, position)
    }
}

pub fn ban(token: u32, query: &mut Query) {
    let banned = Adjustment { token, repetition: 1.0, bias: f32::NEG_INFINITY };
    match query.adjustments.binary_search_by_key(&token, |entry| entry.token) {
        Ok(index) => query.adjustments[index] = banned,
        Err(index) => query.adjustments.insert(index, banned),
    }
}
