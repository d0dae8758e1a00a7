//! Which tokens are frequent, judged by their ids: BPE merges the commonest pairs first.

use std::ops::Range;
use std::sync::Arc;

/// With Qwen3.5's vocabulary, these are 98% of the tokens of English prose and of code.
const FIRST_MERGES: usize = 1 << 16;
/// Special tokens, such as the tags of thinking and of calls, come last but for some padding.
const LAST_TOKENS: usize = 512;
/// Gemma's single characters, with its digits and punctuation, follow all its merges. The commonest come first.
const GEMMA_CHARACTERS: Range<usize> = 236_736..237_248;
/// Below this, too little of the output matrix is left out to repay a copy of the rest.
const LEAST_VOCABULARY: usize = 100_000;

/// Runs of token ids that a draft always scores.
#[derive(Clone, Debug)]
pub struct FrequentTokens(Arc<[Range<usize>]>);

impl FrequentTokens {
    /// # Panics
    /// Unless the runs ascend, and none is empty.
    pub fn new(runs: &[Range<usize>]) -> Self {
        assert!(runs.is_sorted_by(|a, b| a.end <= b.start) && !runs.iter().any(Range::is_empty));
        Self(runs.into())
    }

    /// `None` if the vocabulary is small enough to score whole. `architecture` is its GGUF name.
    pub fn of(architecture: &str, vocabulary: usize) -> Option<Self> {
        (vocabulary >= LEAST_VOCABULARY).then(|| {
            let last = vocabulary - LAST_TOKENS..vocabulary;
            match architecture.starts_with("gemma") && GEMMA_CHARACTERS.end <= last.start {
                true => Self::new(&[0..FIRST_MERGES, GEMMA_CHARACTERS, last]),
                false => Self::new(&[0..FIRST_MERGES, last]),
            }
        })
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    pub fn contains(&self, token: u32) -> bool {
        self.0.iter().any(|run| run.contains(&(token as usize)))
    }

    pub(super) fn runs(&self) -> &[Range<usize>] {
        &self.0
    }

    /// The frequent token that has `row` others before it.
    pub(super) fn token(&self, row: u32) -> u32 {
        let mut left = row as usize;
        for run in self.runs() {
            if left < run.len() {
                return (run.start + left) as u32;
            }
            left -= run.len();
        }
        panic!("there is no row {row} of frequent tokens")
    }
}
