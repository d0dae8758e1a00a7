//! One request's sources of guesses, and their record.

use super::acceptance::{Acceptance, Kind, Record};
use super::ngrams::{Match, Ngrams};
use super::{Controller, Guesses, MAX_GUESSES};

/// What is left of the draft's record at each probe, and each round at the depths that it did not reach.
const FADING_AFTER_PAUSE: f64 = 0.85;
const FADING_UNDRAFTED: f64 = 0.95;

#[derive(Default)]
pub struct Guesser {
    ngrams: Option<Ngrams>,
    record: Record,
    proposal: Proposal,
}

/// The draft's latest. It is scored as the reply goes on, whether or not it was given rows.
#[derive(Default)]
struct Proposal {
    guesses: Guesses,
    confidences: [f64; MAX_GUESSES],
    scored: usize,
    is_probe: bool,
}

impl Guesser {
    /// Does nothing the second time.
    pub fn index(&mut self, prompt: &[u32], limit: usize) {
        self.ngrams.get_or_insert_with(|| Ngrams::new(prompt, limit));
    }

    /// What followed the best match, if there is one.
    pub fn look_up(&mut self, text: &[u32], count: usize, controller: &mut Controller) -> Guesses {
        let mut guesses = Guesses::default();
        let Some(Match { next, len }) = self.ngrams.as_ref().and_then(Ngrams::best) else { return guesses };
        // A copy that catches up with itself is a repetition.
        for (depth, &token) in text[next..].iter().cycle().take(count).enumerate() {
            guesses.push(token, self.acceptance(controller).chance(Kind::Copied(len + depth)));
        }
        guesses
    }

    /// The chances that a proposal would have, without its tokens.
    pub fn forecast(&mut self, count: usize, controller: &mut Controller) -> Guesses {
        let mut guesses = Guesses::default();
        (0..count)
            .for_each(|depth| guesses.push(0, self.acceptance(controller).chance(Kind::Drafted(depth))));
        guesses
    }

    pub fn begin_proposal(&mut self, is_probe: bool, controller: &mut Controller) {
        let (depth, factor) =
            if is_probe { (0, FADING_AFTER_PAUSE) } else { (self.proposal.guesses.len(), FADING_UNDRAFTED) };
        self.acceptance(controller).fade_draft(depth, factor);
        self.proposal = Proposal { is_probe, ..Proposal::default() };
    }

    pub fn extend_proposal(&mut self, token: u32, confidence: f64, controller: &mut Controller) {
        let depth = self.proposal.guesses.len();
        let chance = self.acceptance(controller).chance(Kind::Rated(depth, confidence));
        self.proposal.guesses.push(token, chance);
        self.proposal.confidences[depth] = confidence;
    }

    pub fn proposal(&self) -> Guesses {
        self.proposal.guesses
    }

    /// Scores both sources against the last token of `text`, which has just joined the reply.
    pub fn note_latest(&mut self, text: &[u32], controller: &mut Controller) {
        let latest = text[text.len() - 1];
        if let Some(ngrams) = &mut self.ngrams {
            let guessed = ngrams.best();
            ngrams.note_latest(text);
            if let Some(Match { next, len }) = guessed {
                self.acceptance(controller).score(Kind::Copied(len), text[next] == latest);
            }
        }

        let Proposal { guesses, confidences, scored: depth, is_probe } = self.proposal;
        let Some(is_right) = guesses.tokens().get(depth).map(|&token| token == latest) else { return };
        let mut acceptance = self.acceptance(controller);
        let expected = acceptance.chance(Kind::Drafted(depth));
        acceptance.score(Kind::Drafted(depth), is_right);
        acceptance.score(Kind::Rated(depth, confidences[depth]), is_right);
        if is_probe && depth == 0 {
            controller.probes.judge(is_right, expected);
        }
        self.proposal.scored = if is_right { depth + 1 } else { guesses.len() };
    }

    fn acceptance<'a>(&'a mut self, controller: &'a mut Controller) -> Acceptance<'a> {
        Acceptance { own: &mut self.record, shared: &mut controller.record }
    }
}
