//! The draft tokens of all replies, likeliest first, and how many of them give the most tokens a second.

use super::DraftTokens;

/// Noise favours whichever choice is estimated best, so speculation must promise this much more than plain
/// decoding.
const MARGIN: f64 = 1.02;

pub struct Ranking {
    entries: Vec<RankedToken>,
    sequences: usize,
}

struct RankedToken {
    gain: f64,
    sequence: usize,
    /// A sequence's first draft token brings the cost of a commit.
    is_first: bool,
}

#[derive(Clone, Copy)]
pub struct Prices<'a> {
    /// The cost of a step, by its rows.
    pub steps: &'a [f64],
    pub commit: f64,
    pub draft: f64,
}

/// A round with some number of the best draft tokens.
#[derive(Clone, Copy)]
pub struct Round {
    pub drafted: usize,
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
        Self { entries: Vec::with_capacity(capacity), sequences: 0 }
    }

    /// Keeps the best `most`. Gains fall along each sequence, so these are the first few of each.
    pub fn rank(&mut self, sequences: impl ExactSizeIterator<Item = DraftTokens>, most: usize) {
        self.entries.clear();
        self.sequences = sequences.len();
        for (sequence, tokens) in sequences.enumerate() {
            let entry = |(depth, gain)| RankedToken { gain, sequence, is_first: depth == 0 };
            self.entries.extend(tokens.gains().enumerate().map(entry));
        }
        self.entries.sort_unstable_by(|a, b| b.gain.total_cmp(&a.gain));
        self.entries.truncate(most);
    }

    /// The rounds with no draft token, with one, and so on.
    pub fn rounds(&self, prices: Prices) -> impl Iterator<Item = Round> {
        let (mut tokens, mut extras) = (self.sequences as f64, prices.draft);
        let plain = Round { drafted: 0, tokens, time: prices.steps[self.sequences] + extras };
        let speculating = self.entries.iter().zip(1..).map(move |(entry, drafted)| {
            tokens += entry.gain;
            extras += if entry.is_first { prices.commit } else { 0.0 };
            Round { drafted, tokens, time: (prices.steps[self.sequences + drafted] + extras) * MARGIN }
        });
        std::iter::once(plain).chain(speculating)
    }

    pub fn best(&self, prices: Prices) -> Round {
        let better = |best: Round, round: Round| if round.rate() > best.rate() { round } else { best };
        self.rounds(prices).reduce(better).expect("there is always the plain round")
    }

    /// How many of the best `drafted` tokens belong to a sequence.
    pub fn share(&self, sequence: usize, drafted: usize) -> usize {
        self.entries.iter().take(drafted).filter(|entry| entry.sequence == sequence).count()
    }
}
