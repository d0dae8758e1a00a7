//! The recent acceptance rate of each class of draft token.

use super::MAX_DRAFT_TOKENS;
use super::ngrams::LONG_MATCH;

/// The shortest n-gram match of each class, and the prior for its next token being accepted.
const MATCHES: [(usize, f64); 7] =
    [(2, 0.25), (3, 0.35), (4, 0.45), (6, 0.6), (9, 0.7), (16, 0.85), (LONG_MATCH, 0.93)];
/// The prior for a draft model's first token. Each later depth takes the depth before as its prior.
const FIRST_DRAFT_CHANCE: f64 = 0.65;
/// Where one class of a draft's confidence ends and the next begins.
const CONFIDENCES: [f64; 3] = [0.4, 0.7, 0.9];
/// A request's own history is short, so that it follows the text. The history of all requests steadies it.
const OWN: Window = Window { trials: 40.0, prior_trials: 6.0 };
const SHARED: Window = Window { trials: 200.0, prior_trials: 3.0 };

struct Window {
    /// About how many of the latest trials count.
    trials: f64,
    /// How many trials the prior is worth.
    prior_trials: f64,
}

#[derive(Clone, Copy)]
pub enum TokenClass {
    /// From n-grams, after a match of this length.
    Ngram(usize),
    /// From the draft model at this depth, whatever its confidence.
    Drafted(usize),
    /// From the draft model at this depth, with this confidence.
    Rated(usize, f64),
}

#[derive(Clone, Copy, Default)]
struct HitCounts {
    hits: f64,
    trials: f64,
}

/// The history of one request, or the one that all requests share.
#[derive(Default)]
pub struct AcceptanceHistory {
    ngram: [HitCounts; MATCHES.len()],
    drafted: [HitCounts; MAX_DRAFT_TOKENS],
    rated: [[HitCounts; CONFIDENCES.len() + 1]; MAX_DRAFT_TOKENS],
}

/// A request's own history together with the shared one.
pub struct Acceptance<'a> {
    pub own: &'a mut AcceptanceHistory,
    pub shared: &'a mut AcceptanceHistory,
}

impl Acceptance<'_> {
    /// The probability that a draft token is accepted, given that those before it are.
    pub fn chance(&mut self, class: TokenClass) -> f64 {
        let mut chance = match class {
            TokenClass::Ngram(len) => MATCHES[match_class(len)].1,
            TokenClass::Drafted(0) => FIRST_DRAFT_CHANCE,
            TokenClass::Drafted(depth) => self.chance(TokenClass::Drafted(depth - 1)),
            TokenClass::Rated(depth, _) => self.chance(TokenClass::Drafted(depth)),
        };
        for (counts, window) in [(self.shared.counts(class), SHARED), (self.own.counts(class), OWN)] {
            chance = (counts.hits + window.prior_trials * chance) / (counts.trials + window.prior_trials);
        }
        chance
    }

    pub fn score(&mut self, class: TokenClass, is_right: bool) {
        for (counts, window) in [(self.shared.counts(class), SHARED), (self.own.counts(class), OWN)] {
            counts.scale(1.0 - window.trials.recip());
            counts.hits += f64::from(is_right);
            counts.trials += 1.0;
        }
    }

    /// Decays the draft model's history from a depth on. Otherwise a run of bad luck there would stop that
    /// depth from being drafted, and its estimate would never be corrected.
    pub fn fade_draft(&mut self, depth: usize, factor: f64) {
        for AcceptanceHistory { drafted, rated, .. } in [&mut *self.own, &mut *self.shared] {
            let all_counts = drafted[depth..].iter_mut().chain(rated[depth..].as_flattened_mut());
            all_counts.for_each(|counts| counts.scale(factor));
        }
    }
}

impl AcceptanceHistory {
    fn counts(&mut self, class: TokenClass) -> &mut HitCounts {
        match class {
            TokenClass::Ngram(len) => &mut self.ngram[match_class(len)],
            TokenClass::Drafted(depth) => &mut self.drafted[depth],
            TokenClass::Rated(depth, confidence) => {
                &mut self.rated[depth][CONFIDENCES.partition_point(|&edge| edge <= confidence)]
            }
        }
    }
}

impl HitCounts {
    fn scale(&mut self, factor: f64) {
        self.hits *= factor;
        self.trials *= factor;
    }
}

fn match_class(len: usize) -> usize {
    MATCHES.partition_point(|&(shortest, _)| shortest <= len) - 1
}
