//! The guesses of all replies, likeliest first, and how many of them give the most tokens a second.

use super::Guesses;

/// Estimates flatter whichever choice they favour, so guessing must promise this much more than not.
const MARGIN: f64 = 1.02;

pub struct Ranking {
    entries: Vec<Entry>,
    lanes: usize,
}

struct Entry {
    gain: f64,
    lane: usize,
    /// A lane's first guess brings the cost of a commit.
    is_first: bool,
}

#[derive(Clone, Copy)]
pub struct Prices<'a> {
    /// By rows.
    pub steps: &'a [f64],
    pub commit: f64,
    pub draft: f64,
}

/// A round with some number of the best guesses.
#[derive(Clone, Copy)]
pub struct Round {
    pub guesses: usize,
    pub tokens: f64,
    pub time: f64,
}

impl Round {
    pub fn rate(self) -> f64 {
        self.tokens / self.time
    }
}

impl Ranking {
    pub fn new(capacity: usize) -> Self {
        Self { entries: Vec::with_capacity(capacity), lanes: 0 }
    }

    /// Keeps the best `most`. Gains fall along each lane, so these are the first few of each.
    pub fn rank(&mut self, lanes: impl ExactSizeIterator<Item = Guesses>, most: usize) {
        self.entries.clear();
        self.lanes = lanes.len();
        for (lane, guesses) in lanes.enumerate() {
            let entry = |(depth, gain)| Entry { gain, lane, is_first: depth == 0 };
            self.entries.extend(guesses.gains().enumerate().map(entry));
        }
        self.entries.sort_unstable_by(|a, b| b.gain.total_cmp(&a.gain));
        self.entries.truncate(most);
    }

    /// With no guess, with one, and so on.
    pub fn rounds(&self, prices: Prices) -> impl Iterator<Item = Round> {
        let (mut tokens, mut extras) = (self.lanes as f64, prices.draft);
        let plain = Round { guesses: 0, tokens, time: prices.steps[self.lanes] + extras };
        let guessing = self.entries.iter().zip(1..).map(move |(entry, guesses)| {
            tokens += entry.gain;
            extras += if entry.is_first { prices.commit } else { 0.0 };
            Round { guesses, tokens, time: (prices.steps[self.lanes + guesses] + extras) * MARGIN }
        });
        std::iter::once(plain).chain(guessing)
    }

    pub fn best(&self, prices: Prices) -> Round {
        let better = |best: Round, round: Round| if round.rate() > best.rate() { round } else { best };
        self.rounds(prices).reduce(better).expect("there is always the plain round")
    }

    /// How many of the best `guesses` are a lane's.
    pub fn share(&self, lane: usize, guesses: usize) -> usize {
        self.entries.iter().take(guesses).filter(|entry| entry.lane == lane).count()
    }
}
