//! Means and standard errors of the tokens' scores, by depth.

use std::ops::RangeInclusive;

use super::scores::Score;

/// The first bucket has the depths below this. Each later one is as deep as all before it.
const FIRST_BUCKET: usize = 64;

/// What an [`Evaluation`](super::Evaluation) found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The model, its hardware and its KV format, on one line.
    pub model: String,
    /// The same for the reference.
    pub reference: Option<String>,
    /// Tokens in a whole window, with any BOS.
    pub window: usize,
    /// How many windows were read. The last may be shorter.
    pub windows: usize,
    /// For depths 1 to 63, 64 to 127, 128 to 255, and so on.
    pub by_depth: Vec<Figures>,
    /// For every depth.
    pub total: Figures,
}

/// The figures of the tokens at some depths.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Figures {
    /// A token's depth is the number of tokens before it in its window.
    pub depths: RangeInclusive<usize>,
    /// How many tokens were predicted.
    pub tokens: usize,
    /// The exponential of the mean negative log-probability of those tokens.
    pub perplexity: Estimate,
    /// Present if there is a reference.
    pub comparison: Option<Comparison>,
}

/// How a model differs from its reference.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// The reference's own perplexity.
    pub reference_perplexity: Estimate,
    /// The model's perplexity over the reference's. Its error is that of the differences, token by token.
    pub perplexity_ratio: Estimate,
    /// The mean of KL(reference ‖ model), in nats.
    pub kl_divergence: Estimate,
    /// The share of tokens for which both rank the same one first.
    pub top1_agreement: Estimate,
}

/// A figure that was measured on a sample of tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The figure.
    pub value: f64,
    /// As if the tokens were independent. `None` for a single token.
    pub standard_error: Option<f64>,
}

#[derive(Default)]
pub(super) struct Tallies {
    buckets: Vec<Tally>,
    total: Tally,
}

#[derive(Default)]
struct Tally {
    depths: Option<RangeInclusive<usize>>,
    loss: Mean,
    reference_loss: Mean,
    extra_loss: Mean,
    kl_divergence: Mean,
    same_top: Mean,
}

/// Welford's running mean and variance.
#[derive(Default)]
struct Mean {
    count: usize,
    value: f64,
    squared_deviations: f64,
}

impl Tallies {
    /// A window's depths come in order, from 1.
    pub fn add(&mut self, depth: usize, score: &Score) {
        let bucket = (depth / FIRST_BUCKET).checked_ilog2().map_or(0, |doublings| doublings as usize + 1);
        if bucket == self.buckets.len() {
            self.buckets.push(Tally::default());
        }
        self.buckets[bucket].add(depth, score);
        self.total.add(depth, score);
    }

    pub fn by_depth(&self) -> Vec<Figures> {
        self.buckets.iter().map(Tally::figures).collect()
    }

    pub fn total(&self) -> Figures {
        self.total.figures()
    }
}

impl Tally {
    fn add(&mut self, depth: usize, score: &Score) {
        let (first, last) = self.depths.take().map_or((depth, depth), RangeInclusive::into_inner);
        self.depths = Some(first..=last.max(depth));
        self.loss.add(score.loss);
        if let Some(reference) = score.reference {
            self.reference_loss.add(reference.loss);
            self.extra_loss.add(score.loss - reference.loss);
            self.kl_divergence.add(reference.kl_divergence);
            self.same_top.add(reference.has_same_top.into());
        }
    }

    fn figures(&self) -> Figures {
        Figures {
            depths: self.depths.clone().expect("a tally starts with a token"),
            tokens: self.loss.count,
            perplexity: self.loss.exponential(),
            comparison: (self.reference_loss.count > 0).then(|| Comparison {
                reference_perplexity: self.reference_loss.exponential(),
                perplexity_ratio: self.extra_loss.exponential(),
                kl_divergence: self.kl_divergence.estimate(),
                top1_agreement: self.same_top.estimate(),
            }),
        }
    }
}

impl Mean {
    fn add(&mut self, sample: f64) {
        let deviation = sample - self.value;
        self.count += 1;
        self.value += deviation / self.count as f64;
        self.squared_deviations += deviation * (sample - self.value);
    }

    fn estimate(&self) -> Estimate {
        let count = self.count as f64;
        let standard_error =
            (self.count > 1).then(|| (self.squared_deviations / (count - 1.0) / count).sqrt());
        Estimate { value: self.value, standard_error }
    }

    /// Its error is carried through to first order.
    fn exponential(&self) -> Estimate {
        let value = self.value.exp();
        Estimate { value, standard_error: self.estimate().standard_error.map(|error| value * error) }
    }
}
