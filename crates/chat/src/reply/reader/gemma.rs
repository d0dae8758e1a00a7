//! Respells Gemma's arguments as JSON: keys are bare, and strings sit unescaped between marks.

use super::arguments::{inside, quoted};
use super::cursor::{Alternatives, Cursor, Match};
use crate::markup::GEMMA_QUOTE as QUOTE;

#[derive(Default)]
pub struct Gemma {
    is_in_string: bool,
}

impl Gemma {
    /// The JSON for the next stretch of text.
    pub fn respell<'a>(&mut self, at: Cursor<'a>) -> Match<(String, Cursor<'a>)> {
        let Some(first) = at.rest.chars().next() else { return Err(at.short()) };
        if let Some(after) = at.tag(QUOTE).optional()? {
            self.is_in_string = !self.is_in_string;
            return Ok(("\"".into(), after));
        }
        if self.is_in_string {
            // A character at a time: malformed JSON may end anywhere, and must end there however it is split.
            let after = at.skip(first.len_utf8());
            return Ok((inside(&quoted(at.until(after))).into(), after));
        }
        let is_punctuation = |c: char| "{}[],:<".contains(c);
        if is_punctuation(first) {
            return Ok((first.into(), at.skip(1)));
        }
        let after = at.past_text(is_punctuation);
        let word = at.until(after).trim();
        let is_key = after.tag(":").optional()?.is_some();
        let json = match word {
            _ if is_key && !word.is_empty() => quoted(word),
            "None" => "null".into(),
            _ => word.into(),
        };
        Ok((json, after))
    }
}
