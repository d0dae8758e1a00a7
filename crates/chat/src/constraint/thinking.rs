//! Follows a reply through its thinking block, and ends the block when the budget is spent.

use riffle_engine::allow;

use crate::{Chat, PromptError, Start, Tags, Tokenizer};

/// The most tokens that the rest of a character can take.
const LONGEST_OVERRUN: usize = 3;

pub struct Thinking {
    tags: Tags,
    pub start: Phase,
    budget: usize,
    /// The added token that the opening tag starts with, if it has one.
    pub opener: Option<u32>,
    /// The opening tag. Under a grammar, what follows the opener is forced.
    opening: Vec<u32>,
    /// Forced once the budget is spent.
    end_text: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Nothing but white space, and this many bytes of the opening tag.
    Opening(usize),
    /// At this token of an opening tag that is being forced.
    Entering(usize),
    Thinking {
        tokens: usize,
        /// The bytes of the closing tag that the text ends with.
        matched: usize,
        /// The bytes that its last character lacks.
        owed: u32,
    },
    /// At this token of the end text.
    Closing(usize),
    Answer,
}

const FIRST_THOUGHT: Phase = Phase::Thinking { tokens: 0, matched: 0, owed: 0 };

impl Thinking {
    pub fn new(chat: &Chat, tags: Tags, start: Start, budget: Option<usize>) -> Result<Self, PromptError> {
        let tokenizer = &chat.tokenizer;
        let end_text = chat.settings.thinking_end_text.clone().unwrap_or_else(|| format!("\n{}", tags.close));
        let is_added = |&id: &u32| tokenizer.is_marker(id) || tokenizer.is_control(id);
        let opening = tokenizer.encode(tags.open)?;
        let mut thinking = Self {
            tags,
            start: Phase::Opening(0),
            budget: budget.unwrap_or(usize::MAX),
            opener: opening.first().copied().filter(is_added),
            opening,
            end_text: tokenizer.encode(&end_text)?,
        };
        if start == Start::Thinking {
            thinking.start = thinking.entered();
        }
        Ok(thinking)
    }

    /// After the opener, which for Gemma is not the whole tag.
    pub fn opened(&self) -> Phase {
        self.entering(1)
    }

    fn entering(&self, index: usize) -> Phase {
        if index < self.opening.len() { Phase::Entering(index) } else { self.entered() }
    }

    fn entered(&self) -> Phase {
        self.within_budget(FIRST_THOUGHT)
    }

    pub fn after(&self, phase: Phase, token: u32, tokenizer: &Tokenizer) -> Phase {
        let bytes = self.spelling(token, tokenizer);
        match phase {
            Phase::Opening(matched) => {
                let bytes = if matched == 0 { bytes.trim_ascii_start() } else { bytes };
                match &self.tags.open.as_bytes()[matched..] {
                    rest if bytes.starts_with(rest) => self.entered(),
                    rest if rest.starts_with(bytes) => Phase::Opening(matched + bytes.len()),
                    _ => Phase::Answer,
                }
            }
            Phase::Entering(index) => self.entering(index + 1),
            Phase::Thinking { tokens, matched, owed } => match self.follow(matched, bytes) {
                Ok(_) => Phase::Answer,
                Err(matched) => {
                    let owed = bytes.iter().fold(owed, |owed, byte| match byte.leading_ones() {
                        1 => owed.saturating_sub(1),
                        ones => ones.saturating_sub(1),
                    });
                    self.within_budget(Phase::Thinking { tokens: tokens + 1, matched, owed })
                }
            },
            Phase::Closing(index) if index + 1 < self.end_text.len() => Phase::Closing(index + 1),
            Phase::Closing(_) | Phase::Answer => Phase::Answer,
        }
    }

    pub fn force_opening(&self, index: usize, mask: &mut Vec<u32>) {
        allow(mask, self.opening[index]);
    }

    pub fn force_end(&self, index: usize, mask: &mut Vec<u32>) {
        allow(mask, self.end_text[index]);
    }

    /// For a model that is spelling the closing tag out: a token that went on past the tag would
    /// start the answer unchecked.
    pub fn forbid_overshoot(&self, matched: usize, tokenizer: &Tokenizer, mask: &mut Vec<u32>) {
        let fits = |&id: &u32| !matches!(self.follow(matched, tokenizer.bytes(id)), Ok(1..));
        (0..tokenizer.vocabulary() as u32).filter(fits).for_each(|id| allow(mask, id));
    }

    /// How many of `bytes` come after the closing tag; or, if it is incomplete, how much of it there is.
    fn follow(&self, mut matched: usize, bytes: &[u8]) -> Result<usize, usize> {
        let tag = self.tags.close.as_bytes();
        for (index, &byte) in bytes.iter().enumerate() {
            // A tag's first byte occurs nowhere else in it.
            matched = if byte == tag[matched] { matched + 1 } else { usize::from(byte == tag[0]) };
            if matched == tag.len() {
                return Ok(bytes.len() - index - 1);
            }
        }
        Err(matched)
    }

    fn within_budget(&self, phase: Phase) -> Phase {
        match phase {
            Phase::Thinking { tokens, owed, .. } => match tokens.checked_sub(self.budget) {
                Some(overrun) if owed == 0 || overrun >= LONGEST_OVERRUN => Phase::Closing(0),
                _ => phase,
            },
            _ => phase,
        }
    }

    /// Control tokens have no text, except where a tag is made of them.
    fn spelling<'a>(&self, token: u32, tokenizer: &'a Tokenizer) -> &'a [u8] {
        let bytes = tokenizer.bytes(token);
        let is_tag = self.opener == Some(token) || bytes == self.tags.close.as_bytes();
        if tokenizer.is_control(token) && !is_tag { &[] } else { bytes }
    }
}
