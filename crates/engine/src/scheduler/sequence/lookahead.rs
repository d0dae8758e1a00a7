//! Advances a sequence through draft tokens, and rolls it back.
//!
//! Meanwhile the draft tokens count for the penalties and the constraint, so each logits request is the one
//! that the sequence would make if it had sampled them.

use riffle_ops::{Candidate, LogitsRequest};

use super::{Ending, Sequence};

impl Sequence {
    /// The draft's candidate that the sampler is likeliest to agree with, and the draft's confidence.
    pub fn pick(
        &mut self,
        candidates: &[Candidate],
        logits_request: &mut LogitsRequest,
    ) -> Option<(u32, f64)> {
        self.write_logits_request(logits_request).ok()?;
        self.sampler.choose_draft(candidates, logits_request, self.block_table.tokens().len())
    }

    /// Appends a token that the last logits request allowed, and returns whether the reply could go on after
    /// it. Either way, `roll_back` must follow.
    pub fn advance_speculatively(&mut self, token: u32) -> bool {
        if self.stop_tokens.contains(&token) {
            return false;
        }
        self.speculative_len += 1;
        self.block_table.push(token);
        self.sampler.count_latest(self.block_table.tokens());
        // An error is the request's own only if it comes again for a token that was sampled.
        self.with_constraint(|constraint| constraint.advance(token)).is_ok()
    }

    /// Undoes every `advance_speculatively`.
    pub fn roll_back(&mut self) {
        let count = std::mem::take(&mut self.speculative_len);
        if count == 0 {
            return;
        }
        for _ in 0..count {
            self.sampler.uncount_latest(self.block_table.tokens());
            self.block_table.pop();
        }
        if let Err(failure) = self.with_constraint(|constraint| constraint.roll_back(count)) {
            self.end(Ending::Interrupted(failure));
        }
    }

    /// Given the logits request for the next token, writes one to follow each draft token. The draft is cut
    /// short at the first token that could not be sampled, or that would end the reply.
    pub fn write_lookahead_requests(&mut self, logits_requests: &mut [LogitsRequest]) {
        let (draft_tokens, mut asked) = (self.draft_tokens, 0);
        for &token in draft_tokens.tokens() {
            let is_allowed = crate::sampling::permits(&logits_requests[asked], token);
            if !(is_allowed
                && self.advance_speculatively(token)
                && self.write_logits_request(&mut logits_requests[asked + 1]).is_ok())
            {
                break;
            }
            asked += 1;
        }
        self.draft_tokens = draft_tokens.first(asked);
        self.roll_back();
    }
}
