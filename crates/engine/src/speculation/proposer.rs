//! One request's sources of draft tokens, and their acceptance history.

use super::acceptance::{Acceptance, AcceptanceHistory, TokenClass};
use super::ngrams::{LONG_MATCH, Ngrams, SHORTEST_MATCH};
use super::prediction::Prediction;
use super::{DraftController, DraftTokens, MAX_DRAFT_TOKENS};

/// How much of the draft model's history is kept at each probe, and in each round at the depths that it did
/// not reach.
const FADING_AFTER_PAUSE: f64 = 0.85;
const FADING_UNDRAFTED: f64 = 0.95;

#[derive(Default)]
pub struct Proposer {
    ngrams: Option<Ngrams>,
    prediction: Prediction,
    history: AcceptanceHistory,
    proposal: Proposal,
}

/// The draft model's latest proposal. It is scored as the reply goes on, whether or not it was verified.
#[derive(Default)]
struct Proposal {
    draft_tokens: DraftTokens,
    confidences: [f64; MAX_DRAFT_TOKENS],
    scored: usize,
    is_probe: bool,
}

impl Proposer {
    pub fn new(prediction: Vec<u32>) -> Self {
        Self { prediction: Prediction::new(prediction), ..Self::default() }
    }

    /// How many tokens of the prediction have appeared in the reply.
    pub fn predicted(&self) -> usize {
        self.prediction.accepted()
    }

    /// Builds the n-gram index, unless it exists from before a preemption.
    pub fn index(&mut self, prompt: &[u32], limit: usize) {
        self.ngrams.get_or_insert_with(|| Ngrams::new(prompt, limit));
    }

    /// What followed the best match, if there is one.
    pub fn look_up(&mut self, text: &[u32], count: usize, controller: &mut DraftController) -> DraftTokens {
        let mut draft_tokens = DraftTokens::default();
        let Self { ngrams, prediction, history, .. } = self;
        let Some((len, following)) = best_match(ngrams.as_ref(), prediction, text) else {
            return draft_tokens;
        };
        let mut acceptance = Acceptance { own: history, shared: &mut controller.history };
        for (depth, token) in following.take(count).enumerate() {
            draft_tokens.push(token, acceptance.chance(TokenClass::Ngram(len + depth)));
        }
        draft_tokens
    }

    /// The chances that a proposal would have, without its tokens.
    pub fn forecast(&mut self, count: usize, controller: &mut DraftController) -> DraftTokens {
        let mut draft_tokens = DraftTokens::default();
        (0..count).for_each(|depth| {
            draft_tokens.push(0, self.acceptance(controller).chance(TokenClass::Drafted(depth)))
        });
        draft_tokens
    }

    pub fn begin_proposal(&mut self, is_probe: bool, controller: &mut DraftController) {
        let (depth, factor) = if is_probe {
            (0, FADING_AFTER_PAUSE)
        } else {
            (self.proposal.draft_tokens.len(), FADING_UNDRAFTED)
        };
        self.acceptance(controller).fade_draft(depth, factor);
        self.proposal = Proposal { is_probe, ..Proposal::default() };
    }

    pub fn extend_proposal(&mut self, token: u32, confidence: f64, controller: &mut DraftController) {
        let depth = self.proposal.draft_tokens.len();
        let chance = self.acceptance(controller).chance(TokenClass::Rated(depth, confidence));
        self.proposal.draft_tokens.push(token, chance);
        self.proposal.confidences[depth] = confidence;
    }

    pub fn proposal(&self) -> DraftTokens {
        self.proposal.draft_tokens
    }

    /// Scores the sources against the last token of `text`, which has just joined the reply.
    pub fn note_latest(&mut self, text: &[u32], controller: &mut DraftController) {
        let latest = text[text.len() - 1];
        let proposed = best_match(self.ngrams.as_ref(), &self.prediction, text)
            .map(|(len, mut following)| (len, following.next()));
        if let Some((len, token)) = proposed {
            self.acceptance(controller).score(TokenClass::Ngram(len), token == Some(latest));
        }
        self.ngrams.iter_mut().for_each(|ngrams| ngrams.note_latest(text));
        self.prediction.note_latest(text);

        let Proposal { draft_tokens, confidences, scored: depth, is_probe } = self.proposal;
        let Some(is_right) = draft_tokens.tokens().get(depth).map(|&token| token == latest) else { return };
        let mut acceptance = self.acceptance(controller);
        let expected = acceptance.chance(TokenClass::Drafted(depth));
        acceptance.score(TokenClass::Drafted(depth), is_right);
        acceptance.score(TokenClass::Rated(depth, confidences[depth]), is_right);
        if is_probe && depth == 0 {
            controller.probes.record_outcome(is_right, expected);
        }
        self.proposal.scored = if is_right { depth + 1 } else { draft_tokens.len() };
    }

    fn acceptance<'a>(&'a mut self, controller: &'a mut DraftController) -> Acceptance<'a> {
        Acceptance { own: &mut self.history, shared: &mut controller.history }
    }
}

/// The length of the best match, and the tokens that follow it. The prediction wins a tie with the text itself.
fn best_match<'a>(
    ngrams: Option<&Ngrams>,
    prediction: &'a Prediction,
    text: &'a [u32],
) -> Option<(usize, impl Iterator<Item = u32> + use<'a>)> {
    // A copy that catches up with itself is a repetition.
    let copied = ngrams?.best().map(|best| (best.len, &text[best.next..], usize::MAX));
    let predicted = prediction.best().map(|best| {
        let rest = &prediction.tokens()[best.next..];
        (best.len.max(SHORTEST_MATCH), rest, rest.len())
    });
    let (len, following, most) =
        copied.into_iter().chain(predicted).max_by_key(|&(len, ..)| len.min(LONG_MATCH))?;
    Some((len, following.iter().copied().cycle().take(most)))
}
