//! The arguments of a call in JSON form, from just after their opening brace.

use super::arguments::Arguments;
use super::cursor::{Alternatives, Cursor, Match, Miss, Step};

#[derive(Default)]
pub enum Json {
    #[default]
    Between,
    InString,
    InLiteral(Extent),
}

impl Json {
    pub fn step<'a>(&mut self, at: Cursor<'a>, arguments: &mut Arguments) -> Match<(Step, Cursor<'a>)> {
        let after = match self {
            Self::Between => {
                let at = at.tags(&[","]).optional()?.unwrap_or(at);
                if let Some(after) = at.tags(&["}"]).or_try(|| at.tags(&["</tool_call>"])).optional()? {
                    return Ok((Step::End, after));
                }
                let (key, after) = string(at)?;
                let value = after.tags(&[":"])?.space();
                let string = value.tag("\"").optional()?;
                arguments.open(&key);
                *self = Self::InLiteral(Extent::default());
                if string.is_some() {
                    arguments.open_string();
                    *self = Self::InString;
                }
                string.unwrap_or(value)
            }
            Self::InString => match closing_quote(at).optional()? {
                Some(after) => {
                    arguments.close_text();
                    *self = Self::Between;
                    after
                }
                None => {
                    let (text, after) = characters(at)?;
                    arguments.text(&text);
                    after
                }
            },
            Self::InLiteral(extent) => {
                let after = extent.find(at)?;
                arguments.literal(at.until(after));
                *self = Self::Between;
                after
            }
        };
        Ok((Step::More, after))
    }
}

/// A quote that the model forgot to escape is taken as text.
fn closing_quote(at: Cursor) -> Match<Cursor> {
    let after = at.tag("\"")?;
    let goes_on = after.tags(&["}"]).or_try(|| after.tags(&[",", "\""])).or_try(|| after.tags(&[",", "}"]));
    goes_on.or_try(|| after.tags(&["</tool_call>"])).map(|_| after)
}

pub fn string(at: Cursor<'_>) -> Match<(String, Cursor<'_>)> {
    let (mut whole, mut at) = (String::new(), at.tags(&["\""])?);
    while !at.rest.starts_with('"') {
        let (text, after) = characters(at)?;
        whole += &text;
        at = after;
    }
    Ok((whole, at.skip(1)))
}

/// One escape, or a run without any. Raw line ends and unknown escapes stand for themselves.
fn characters(at: Cursor<'_>) -> Match<(String, Cursor<'_>)> {
    if at.rest.is_empty() {
        return Err(at.short());
    }
    if at.rest.starts_with('\\') {
        // `\n`, `\u00e9`, or a surrogate pair.
        for length in [2, 6, 12] {
            if at.rest.len() < length && !at.is_final {
                return Err(Miss::NotYet);
            }
            let Some(escape) = at.rest.get(..length) else { break };
            if let Ok(text) = serde_json::from_str(&format!("\"{escape}\"")) {
                return Ok((text, at.skip(length)));
            }
            if !escape.starts_with("\\u") {
                break;
            }
        }
    }
    let after = at.past_text(|c| c == '"' || c == '\\');
    Ok((at.until(after).into(), after))
}

/// Finds the end of a value, reading each byte once however often it is asked.
#[derive(Default)]
pub struct Extent {
    read: usize,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Extent {
    pub fn find<'a>(&mut self, start: Cursor<'a>) -> Match<Cursor<'a>> {
        while let Some(&byte) = start.rest.as_bytes().get(self.read) {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' if self.is_in_string => self.is_escaped = true,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth == 1 => return Ok(start.skip(self.read + 1)),
                b'}' | b']' if self.depth > 1 => self.depth -= 1,
                b'}' | b',' | b'<' if self.depth == 0 => return Ok(start.skip(self.read)),
                _ => {}
            }
            self.read += 1;
        }
        Err(start.short())
    }
}
