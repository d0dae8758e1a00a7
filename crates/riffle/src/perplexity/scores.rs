//! From rows of logits to what they say about each predicted token.

use std::thread;

pub struct Score {
    /// The negative log-probability of the text's token, in nats. It is NaN if any logit is not finite.
    pub loss: f64,
    pub reference: Option<ReferenceScore>,
}

#[derive(Clone, Copy)]
pub struct ReferenceScore {
    pub loss: f64,
    /// KL(reference ‖ model), in nats.
    pub kl_divergence: f64,
    pub has_same_top: bool,
}

/// `logits` has `[targets, vocabulary]` for the model, then for any reference. On a large vocabulary the
/// exponentials cost as much as a small model's step, so the rows are divided between threads.
pub fn of_rows(logits: &[Vec<f32>], targets: &[u32], threads: usize) -> Vec<Score> {
    let (vocabulary, share) = (logits[0].len() / targets.len(), targets.len().div_ceil(threads));
    let score_row = |row: usize| {
        let of = |model: usize| Some(&logits.get(model)?[row * vocabulary..][..vocabulary]);
        score(of(0).expect("there is a model"), of(1), targets[row] as usize)
    };
    thread::scope(|scope| {
        let spawn =
            |first| scope.spawn(move || Vec::from_iter((first..targets.len()).take(share).map(score_row)));
        let parts = Vec::from_iter((0..targets.len()).step_by(share).map(spawn));
        parts.into_iter().flat_map(|part| part.join().expect("scoring does not panic")).collect()
    })
}

/// In F64, since a good KV format's divergence is near the rounding of F32.
fn score(model: &[f32], reference: Option<&[f32]>, target: usize) -> Score {
    let (top, log_total, _) = softmax(model, model);
    let compare = |reference: &[f32]| {
        let (its_top, its_log_total, mean_gap) = softmax(reference, model);
        ReferenceScore {
            loss: its_log_total - f64::from(reference[target]),
            kl_divergence: (mean_gap + (log_total - its_log_total)).max(0.0),
            has_same_top: its_top == top,
        }
    };
    Score { loss: log_total - f64::from(model[target]), reference: reference.map(compare) }
}

/// The first of the best tokens; `ln Σ exp(logits)`; and the mean of `logits - others` under the softmax of `logits`.
fn softmax(logits: &[f32], others: &[f32]) -> (usize, f64, f64) {
    let top = (0..logits.len()).fold(0, |top, token| if logits[token] > logits[top] { token } else { top });
    let peak = if logits.iter().all(|logit| logit.is_finite()) { f64::from(logits[top]) } else { f64::NAN };
    let (mut total, mut gaps) = (0.0, 0.0);
    for (&logit, &other) in logits.iter().zip(others) {
        let weight = (f64::from(logit) - peak).exp();
        total += weight;
        gaps += weight * (f64::from(logit) - f64::from(other));
    }
    (top, peak + total.ln(), gaps / total)
}
