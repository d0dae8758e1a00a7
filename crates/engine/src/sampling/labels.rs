//! Reads the logits of a few chosen tokens, by masking out all the others.

use riffle_ops::{Candidates, LogitsRequest};

use crate::constraint::allow;

pub fn ask(labels: &[u32], query: &mut LogitsRequest) {
    query.keep = labels.len();
    query.raw_top = None;
    query.adjustments.clear();
    labels.iter().for_each(|&label| allow(&mut query.mask, label));
}

/// In the order of `labels`, unless one of them is not finite.
pub fn logits(labels: &[u32], answer: &Candidates) -> Option<Vec<f32>> {
    let logit = |label| answer.best.iter().find(|candidate| candidate.token == label).map(|found| found.raw);
    labels.iter().map(|&label| logit(label).filter(|logit| logit.is_finite())).collect()
}
