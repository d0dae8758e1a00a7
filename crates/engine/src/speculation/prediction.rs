//! A client's prediction of the reply, such as the file that is to be rewritten, and the reply's place in it.

use super::ngrams::{LONG_MATCH, Match, SHORTEST_MATCH, match_len};

/// A shorter match may be chance, and accepts nothing unless it starts both the reply and the prediction.
const ACCEPTED_MATCH: usize = 4;

#[derive(Default)]
pub struct Prediction {
    tokens: Vec<u32>,
    is_accepted: Vec<bool>,
    accepted: usize,
    best: Option<Match>,
    reply_len: usize,
    /// Where the last accepted match ended, in the reply and in the prediction.
    counted: usize,
    left_at: usize,
}

impl Prediction {
    pub fn new(tokens: Vec<u32>) -> Self {
        let best = (!tokens.is_empty()).then_some(Match { next: 0, len: 0 });
        Self { is_accepted: vec![false; tokens.len()], tokens, best, ..Self::default() }
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn best(&self) -> Option<Match> {
        self.best
    }

    /// How many of its tokens have appeared in the reply, whether or not they were drafted.
    pub fn accepted(&self) -> usize {
        self.accepted
    }

    /// Takes note of the last token of `text`, which has just joined the reply.
    pub fn note_latest(&mut self, text: &[u32]) {
        self.reply_len += 1;
        let reply = &text[text.len() - self.reply_len..];
        let best = self.search(reply, self.best.and_then(|best| best.followed(&self.tokens, reply)));
        if let Some(Match { next, len }) = best
            && (len >= ACCEPTED_MATCH || [next, len] == [reply.len(); 2])
        {
            for is_accepted in &mut self.is_accepted[next - len.min(reply.len() - self.counted)..next] {
                self.accepted += usize::from(!std::mem::replace(is_accepted, true));
            }
            (self.counted, self.left_at) = (reply.len(), next);
        }
        self.best = best.filter(|best| best.next < self.tokens.len());
    }

    /// The longest match, and of equals the first after where the reply left off. An index of n-grams would give the
    /// last, which in a file of like lines is seldom the one that follows an edit.
    fn search(&self, reply: &[u32], mut best: Option<Match>) -> Option<Match> {
        let mut wanted = best.map_or(0, |best| best.len + 1).max(SHORTEST_MATCH);
        for next in (self.left_at + 1..=self.tokens.len()).chain(1..=self.left_at) {
            if wanted > LONG_MATCH.min(reply.len()) {
                break;
            }
            // The token that a longer match would start with rules out nearly every place.
            if next >= wanted && self.tokens[next - wanted] == reply[reply.len() - wanted] {
                let len = match_len(&self.tokens[..next], reply);
                if len >= wanted {
                    (best, wanted) = (Some(Match { next, len }), len + 1);
                }
            }
        }
        best
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The place that is proposed for each token of the reply, and the count at its end.
    fn follow(prediction: &[u32], reply: &[u32]) -> (Vec<Option<usize>>, usize) {
        let (mut prediction, mut text) = (Prediction::new(prediction.into()), vec![1, 2, 3]);
        let places = reply.iter().map(|&token| {
            let place = prediction.best().map(|best| best.next);
            text.push(token);
            prediction.note_latest(&text);
            place
        });
        (places.collect(), prediction.accepted())
    }

    #[test]
    fn a_reply_is_followed_from_its_first_token_to_the_predictions_end() {
        assert_eq!(follow(&[7, 8], &[7, 8, 9]), (vec![Some(0), Some(1), None], 2));
        assert_eq!(follow(&[], &[7, 8]), (vec![None; 2], 0));
    }

    #[test]
    fn after_an_edit_the_next_of_several_like_lines_is_taken() {
        let file = Vec::from_iter((10..14).flat_map(|name| [1, 2, 3, name]));
        let edited = Vec::from_iter(file.iter().map(|&token| if token == 11 { 99 } else { token }));
        let (places, accepted) = follow(&file, &edited);
        assert_eq!(places[8..], [None, None, Some(10), Some(11), Some(12), Some(13), Some(14), Some(15)]);
        assert_eq!(accepted, file.len() - 1);
    }

    #[test]
    fn a_token_is_accepted_once_and_not_by_chance() {
        let file = Vec::from_iter(10..60);
        let thinking = [90, 20, 21, 22, 91];
        assert_eq!(follow(&file, &thinking).1, 0);
        assert_eq!(follow(&file, &[&thinking, &file[5..45], &file[5..45]].concat()).1, 40);
    }
}
