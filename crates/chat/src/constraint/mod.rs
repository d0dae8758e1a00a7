//! Holds a reply to its format, its tools and its thinking budget.
//!
//! `grammar` writes what the answer may be, from the `requirements` and schemas that `schema` has vetted,
//! and `compiler` hands that to llguidance. While the reply runs, a `guide` follows the `thinking` without
//! any mask, and masks the answer.

mod compiler;
mod conjunction;
mod formats;
mod gemma;
mod grammar;
mod guide;
mod lark;
mod raw_string;
mod references;
mod requirements;
mod schema;
mod thinking;
mod xml;

use std::fmt;
use std::sync::Arc;

use llguidance::Matcher;
use riffle_engine::Constraint;

use crate::{Chat, Conversation, Markup, Permit, PromptError, Start, Tokenizer};
pub(crate) use compiler::{Compiler, try_grammar};
use guide::Guide;
pub(crate) use requirements::Requirements;
use thinking::Thinking;

/// An estimate of a compiled grammar's size, and of a reply's copy of it, for each byte of its source.
const BYTES_A_SOURCE_BYTE: usize = 32;

/// What the replies to one prompt must obey, compiled. Only clones are equal.
#[derive(Clone)]
pub struct Rules(Arc<Compiled>);

struct Compiled {
    /// `None` if the reply cannot think.
    thinking: Option<Thinking>,
    /// At the start of the answer. `None` if any answer will do.
    matcher: Option<Matcher>,
    /// Bytes. It stands in for string lengths too great for the grammar to count.
    longest_answer: usize,
    source_bytes: usize,
    stop_tokens: Vec<u32>,
    tokenizer: Arc<Tokenizer>,
}

impl Rules {
    /// `None` if the conversation leaves the model free.
    pub(crate) fn new(
        chat: &Chat,
        conversation: &Conversation,
        markup: &Markup,
        permit: &Permit,
    ) -> Result<Option<Self>, PromptError> {
        let budget = conversation.thinking_budget.or(chat.settings.thinking_budget);
        let tags = markup.thinking.filter(|_| markup.start != Start::Answer);
        let requirements = Requirements::of(conversation, markup)?;
        if requirements.is_none() && (budget.is_none() || tags.is_none()) {
            return Ok(None);
        }
        let written = conversation.unfinished().map(|message| message.text()).unwrap_or_default();
        let compile = |requirements| {
            chat.compiler.compile(chat, requirements, &conversation.cache_salt, &written, permit)
        };
        let grammar = requirements.map(compile).transpose()?;
        let (longest_answer, source_bytes) = grammar
            .as_ref()
            .map_or((usize::MAX, 0), |grammar| (grammar.longest_answer, grammar.source_bytes));
        Ok(Some(Self(Arc::new(Compiled {
            matcher: grammar.map(|grammar| grammar.matcher),
            thinking: tags.map(|tags| Thinking::new(chat, tags, markup.start, budget)).transpose()?,
            longest_answer,
            source_bytes,
            stop_tokens: chat.stop_tokens.clone(),
            tokenizer: Arc::clone(&chat.tokenizer),
        }))))
    }

    /// Whether a grammar says where the reply ends, so that the stop tokens cannot be banned.
    pub(crate) fn decides_the_end(&self) -> bool {
        self.0.matcher.is_some()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.source_bytes * BYTES_A_SOURCE_BYTE
    }

    /// For one reply.
    pub fn constraint(&self) -> Box<dyn Constraint> {
        Box::new(Guide::new(Arc::clone(&self.0)))
    }
}

impl PartialEq for Rules {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Rules {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Rules").finish_non_exhaustive()
    }
}

fn refusal(field: impl Into<String>, problem: impl ToString) -> PromptError {
    PromptError::Invalid { field: field.into(), problem: problem.to_string() }
}
