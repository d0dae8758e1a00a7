//! Compiles grammars with llguidance, over the model's own vocabulary.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use super::grammar::{Grammar, Part};
use super::refusal;
use super::screen::screen;
use crate::stack::with_stack;
use crate::{Chat, Cost, Permit, PromptError};

/// llguidance recurses once for each property and each `$ref` in a chain. Only what it uses is touched.
const STACK_BYTES: usize = 256 << 20;
/// The lexer's work for one mask: ten times the default, for bare strings with patterns and lengths.
const LEXER_FUEL: u64 = 2_000_000;

#[derive(Default)]
pub struct Compiler {
    /// The vocabulary is indexed when the first grammar needs it.
    factory: OnceLock<Result<ParserFactory, String>>,
    /// An agent sends the same tools with every turn.
    last: Mutex<Option<Arc<Remembered>>>,
}

struct Remembered {
    grammar: Grammar,
    cache_salt: Vec<u8>,
    matcher: Matcher,
}

impl Compiler {
    /// The matcher is left after `written`, the part of the answer that the prompt already has.
    pub(super) fn compile(
        &self,
        chat: &Chat,
        grammar: Grammar,
        cache_salt: &[u8],
        written: &str,
        permit: &Permit,
    ) -> Result<Matcher, PromptError> {
        let last = || self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let known = last().clone().filter(|last| last.grammar == grammar && last.cache_salt == cache_salt);
        if known.is_none() {
            permit.require(Cost::Grammar)?;
        }
        let factory = self.factory.get_or_init(|| factory(chat)).as_ref();
        let factory = factory.map_err(|problem| refusal(&grammar.field, problem))?;
        let compiled = match known {
            Some(known) => known,
            None => {
                // A grammar with no parts holds nothing of the client's but names.
                let worker = chat.settings.grammar_worker.as_ref().filter(|_| !grammar.parts.is_empty());
                worker.map(|worker| screen(worker, &grammar, permit)).transpose()?;
                let matcher = compile(factory, &grammar, worker.is_none())?;
                Arc::new(Remembered { grammar, cache_salt: cache_salt.into(), matcher })
            }
        };
        *last() = Some(Arc::clone(&compiled));
        if written.is_empty() {
            return Ok(compiled.matcher.clone());
        }

        let mut matcher = compiled.matcher.deep_clone();
        if matcher.consume_tokens(&factory.tok_env().tokenize(written)).is_err() {
            let problem = format!("the assistant's turn to continue does not fit {}", compiled.grammar.field);
            return Err(refusal("messages", problem));
        }
        Ok(matcher)
    }
}

/// `with_trials` also compiles the grammars that only check the request's schemas.
pub(super) fn compile(
    factory: &ParserFactory,
    grammar: &Grammar,
    with_trials: bool,
) -> Result<Matcher, PromptError> {
    let work = || {
        for part in grammar.parts.iter().filter(|_| with_trials) {
            let trial = part.trial.as_ref().map(|trial| matcher(factory, trial));
            trial.transpose().map_err(|problem| part.blame(&problem))?;
        }
        matcher(factory, &grammar.source).map_err(|problem| {
            let failure = |part: &Part| Some(part.blame(&matcher(factory, &part.alone).err()?));
            grammar.parts.iter().find_map(failure).unwrap_or_else(|| refusal(&grammar.field, problem))
        })
    };
    with_stack(STACK_BYTES, work).ok_or_else(|| refusal(&grammar.field, "cannot be compiled"))?
}

fn matcher(factory: &ParserFactory, lark: &str) -> Result<Matcher, String> {
    let mut matcher = Matcher::new(factory.create_parser(TopLevelGrammar::from_lark(lark.into())));
    // A grammar that nothing can satisfy may only show it here.
    match matcher.compute_mask() {
        Ok(_) => Ok(matcher),
        Err(error) => Err(gist(&error.to_string())),
    }
}

/// llguidance's message, without its place in a grammar that the client never saw.
fn gist(message: &str) -> String {
    let line = message.lines().next().unwrap_or_default();
    let line = line.strip_prefix("at ").and_then(|rest| rest.split_once(": ")).map_or(line, |(_, rest)| rest);
    match line.trim_start_matches("failed to compile JSON schema: ") {
        line if line.starts_with("oneOf constraints") => {
            "the options of a oneOf may overlap; use anyOf".into()
        }
        line => line.chars().take(200).collect(),
    }
}

/// Tokens that are not text get no spelling, so no grammar can allow them. llguidance wants one token
/// for the end; it gets a made-up one, after the last.
fn factory(chat: &Chat) -> Result<ParserFactory, String> {
    let tokenizer = &chat.tokenizer;
    let spelling = |id: u32| {
        let bytes = tokenizer.bytes(id);
        let is_silent = tokenizer.is_control(id) || chat.stop_tokens.contains(&id);
        if is_silent || bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER) { Vec::new() } else { bytes.to_vec() }
    };
    let end = tokenizer.vocabulary() as u32;
    let spellings: Vec<_> = (0..end).map(spelling).chain([Vec::new()]).collect();
    let trie = TokTrie::from(&TokRxInfo::new(end + 1, end), &spellings);
    let vocabulary: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
    factory_for(&vocabulary)
}

pub(super) fn factory_for(vocabulary: &TokEnv) -> Result<ParserFactory, String> {
    let mut factory = ParserFactory::new_simple(vocabulary).map_err(|error| error.to_string())?;
    let limits = factory.quiet().limits_mut();
    (limits.verbose_errors, limits.step_lexer_fuel) = (false, LEXER_FUEL);
    Ok(factory)
}
