//! Bounds, from a template's source, how deeply the template engine can recurse on it.
//!
//! A value gets one level deeper at a bracket, a filter or an operator. It meets the same one again only
//! through recursion, which the engine limits, or through a namespace, which `values` guards.

use minijinja::machinery::{Span, Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Error, ErrorKind};

/// How many of each can be under way within the engine's limit on recursion.
const MACRO_CALLS: usize = 100;
const RECURSIVE_LOOPS: usize = 500;
const MAX_LEVELS: usize = 400_000;
/// More than the engine's frames take for one level, to compile, print, compare or free it.
const STACK_A_LEVEL: usize = 2 << 10;
const LEAST_STACK: usize = 8 << 20;

pub struct Guarded {
    pub source: String,
    /// Enough to compile and render it.
    pub stack_bytes: usize,
}

/// Sends whatever `source` assigns to a namespace through the filter `stored`.
pub fn guard(source: &str) -> Result<Guarded, Error> {
    let tokens: Vec<_> = tokenize(source, false, SyntaxConfig::default()).collect::<Result<_, _>>()?;
    let levels = levels(&tokens);
    if levels > MAX_LEVELS {
        let problem = format!("it could nest {levels} levels deep, but the limit is {MAX_LEVELS}");
        return Err(Error::new(ErrorKind::SyntaxError, problem));
    }
    let (mut guarded, mut copied) = (String::new(), 0);
    for (after, text) in tokens.split(|(token, _)| matches!(token, Token::BlockEnd)).flat_map(additions) {
        guarded.extend([&source[copied..after.end_offset as usize], text]);
        copied = after.end_offset as usize;
    }
    Ok(Guarded { source: guarded + &source[copied..], stack_bytes: LEAST_STACK + levels * STACK_A_LEVEL })
}

fn levels(tokens: &[(Token, Span)]) -> usize {
    use Token::{BraceOpen, BracketOpen, Comma, Ident, Mul, ParenOpen, Pipe, Plus};
    let has = |word: &str| tokens.iter().any(|(token, _)| matches!(token, Ident(name) if *name == word));
    let visits =
        match (has("recursive"), ["macro", "call", "block", "include", "import"].into_iter().any(has)) {
            (true, _) => RECURSIVE_LOOPS,
            (false, true) => MACRO_CALLS,
            (false, false) => 1,
        };
    let wraps =
        |token: &Token| matches!(token, BraceOpen | BracketOpen | ParenOpen | Comma | Pipe | Plus | Mul);
    // The compiler recurses along a chain of operators of any kind, so every token counts at least once.
    tokens.iter().map(|(token, _)| if wraps(token) { visits } else { 1 }).sum()
}

/// For the block tag that `tokens` end with: what to insert, and after which token.
fn additions(tokens: &[(Token, Span)]) -> Vec<(Span, &'static str)> {
    let tag = tokens.rsplit(|(token, _)| matches!(token, Token::BlockStart)).next().unwrap_or_default();
    let [(Token::Ident("set"), _), .., (_, last)] = tag else { return Vec::new() };
    let target_end = tag.iter().position(|(token, _)| matches!(token, Token::Assign | Token::Pipe));
    let Some(end) = target_end.filter(|&end| tag[..end].iter().any(|(token, _)| matches!(token, Token::Dot)))
    else {
        return Vec::new();
    };
    match tag[end] {
        // In a list, since the engine charges for every byte of a string that goes through a filter.
        (Token::Assign, assign) => vec![(assign, "([("), (*last, ")]|stored)[0]")],
        _ => vec![(*last, "|stored")],
    }
}
