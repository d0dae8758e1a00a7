//! Steps a reply through tokens that are only guesses, and back again.
//!
//! While it supposes them they count as its own for penalties and for its constraint, so the questions
//! that it asks are the ones that it would ask if it had sampled them.

use riffle_ops::{Candidate, LogitsRequest};

use super::{Ending, Sequence};

impl Sequence {
    /// The draft's candidate that the sampler is likeliest to agree with, and the draft's confidence.
    pub fn pick(&mut self, candidates: &[Candidate], query: &mut LogitsRequest) -> Option<(u32, f64)> {
        self.ask(query).ok()?;
        self.sampler.guess(candidates, query, self.lease.tokens().len())
    }

    /// Takes a token that the last query allowed, and says whether the reply could go on after it.
    /// Whatever it says, `retract` must follow.
    pub fn suppose(&mut self, token: u32) -> bool {
        if self.stop_tokens.contains(&token) {
            return false;
        }
        self.supposed += 1;
        self.lease.push(token);
        self.sampler.count_latest(self.lease.tokens());
        // An error is the request's own only if it comes again for a token that was sampled.
        self.with_constraint(|constraint| constraint.advance(token)).is_ok()
    }

    /// Takes back all that was supposed.
    pub fn retract(&mut self) {
        let count = std::mem::take(&mut self.supposed);
        if count == 0 {
            return;
        }
        for _ in 0..count {
            self.sampler.uncount_latest(self.lease.tokens());
            self.lease.pop();
        }
        if let Err(failure) = self.with_constraint(|constraint| constraint.roll_back(count)) {
            self.end(Ending::Interrupted(failure));
        }
    }

    /// Given the query for its next token, writes one to follow each guess. The guesses are cut short
    /// at the first that could not be sampled, or that would end the reply.
    pub fn ask_ahead(&mut self, queries: &mut [LogitsRequest]) {
        let (guesses, mut asked) = (self.guesses, 0);
        for &token in guesses.tokens() {
            let is_allowed = crate::sampling::permits(&queries[asked], token);
            if !(is_allowed && self.suppose(token) && self.ask(&mut queries[asked + 1]).is_ok()) {
                break;
            }
            asked += 1;
        }
        self.guesses = guesses.first(asked);
        self.retract();
    }
}
