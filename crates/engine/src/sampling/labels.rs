//! Reads the logits of a few chosen tokens, by masking out all the others.

use riffle_ops::{Candidates, LogitsRequest};

use crate::constraint::allow;

pub fn write_logits_request(labels: &[u32], logits_request: &mut LogitsRequest) {
    logits_request.keep = labels.len();
    logits_request.raw_top = None;
    logits_request.adjustments.clear();
    labels.iter().for_each(|&label| allow(&mut logits_request.mask, label));
}

/// In the order of `labels`, unless one of them is not finite.
pub fn logits(labels: &[u32], answer: &Candidates) -> Option<Vec<f32>> {
    let logit = |label| answer.best.iter().find(|candidate| candidate.token == label).map(|found| found.raw);
    labels.iter().map(|&label| logit(label).filter(|logit| logit.is_finite())).collect()
}
