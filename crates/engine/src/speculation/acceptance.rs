//! How often guesses of each kind have lately been right.

use super::MAX_GUESSES;
use super::ngrams::LONG_MATCH;

/// The shortest match of each class, and a first idea of how often it holds for another token.
const MATCHES: [(usize, f64); 7] =
    [(2, 0.25), (3, 0.35), (4, 0.45), (6, 0.6), (9, 0.7), (16, 0.85), (LONG_MATCH, 0.93)];
/// A first idea of a draft's first token. Each later depth starts from the one before.
const FIRST_DRAFT_CHANCE: f64 = 0.65;
/// Where one class of a draft's confidence ends and the next begins.
const CONFIDENCES: [f64; 3] = [0.4, 0.7, 0.9];
/// A request's own record is short, so that it follows the text. The shared one steadies it.
const OWN: Memory = Memory { trials: 40.0, prior_trials: 6.0 };
const SHARED: Memory = Memory { trials: 200.0, prior_trials: 3.0 };

struct Memory {
    /// About how many of the latest count.
    trials: f64,
    /// How many the prior is worth.
    prior_trials: f64,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// From n-grams, after a match of this length.
    Copied(usize),
    /// From the draft at this depth, however sure it was.
    Drafted(usize),
    /// From the draft at this depth, with this probability by its own account.
    Rated(usize, f64),
}

#[derive(Clone, Copy, Default)]
struct Tally {
    hits: f64,
    trials: f64,
}

/// A request's own, or the one that all requests share.
#[derive(Default)]
pub struct Record {
    copied: [Tally; MATCHES.len()],
    drafted: [Tally; MAX_GUESSES],
    rated: [[Tally; CONFIDENCES.len() + 1]; MAX_GUESSES],
}

/// A request's view.
pub struct Acceptance<'a> {
    pub own: &'a mut Record,
    pub shared: &'a mut Record,
}

impl Acceptance<'_> {
    /// That a guess is right, given that those before it are.
    pub fn chance(&mut self, kind: Kind) -> f64 {
        let mut chance = match kind {
            Kind::Copied(len) => MATCHES[match_class(len)].1,
            Kind::Drafted(0) => FIRST_DRAFT_CHANCE,
            Kind::Drafted(depth) => self.chance(Kind::Drafted(depth - 1)),
            Kind::Rated(depth, _) => self.chance(Kind::Drafted(depth)),
        };
        for (tally, memory) in [(self.shared.tally(kind), SHARED), (self.own.tally(kind), OWN)] {
            chance = (tally.hits + memory.prior_trials * chance) / (tally.trials + memory.prior_trials);
        }
        chance
    }

    pub fn score(&mut self, kind: Kind, is_right: bool) {
        for (tally, memory) in [(self.shared.tally(kind), SHARED), (self.own.tally(kind), OWN)] {
            tally.scale(1.0 - memory.trials.recip());
            tally.hits += f64::from(is_right);
            tally.trials += 1.0;
        }
    }

    /// Weakens the draft's record from a depth on. Otherwise a run of bad luck there would stop that
    /// depth from being drafted, and so from ever being put right.
    pub fn fade_draft(&mut self, depth: usize, factor: f64) {
        for Record { drafted, rated, .. } in [&mut *self.own, &mut *self.shared] {
            let tallies = drafted[depth..].iter_mut().chain(rated[depth..].as_flattened_mut());
            tallies.for_each(|tally| tally.scale(factor));
        }
    }
}

impl Record {
    fn tally(&mut self, kind: Kind) -> &mut Tally {
        match kind {
            Kind::Copied(len) => &mut self.copied[match_class(len)],
            Kind::Drafted(depth) => &mut self.drafted[depth],
            Kind::Rated(depth, confidence) => {
                &mut self.rated[depth][CONFIDENCES.partition_point(|&edge| edge <= confidence)]
            }
        }
    }
}

impl Tally {
    fn scale(&mut self, factor: f64) {
        self.hits *= factor;
        self.trials *= factor;
    }
}

fn match_class(len: usize) -> usize {
    MATCHES.partition_point(|&(shortest, _)| shortest <= len) - 1
}
