//! The body of a call in Qwen's XML form, from just after `<function=NAME>`.
//!
//! Values are not escaped, so a closing tag ends one only where the markup goes on after it.

use super::arguments::Arguments;
use super::cursor::{Alternatives, Cursor, Match, Miss, Step, require};

#[derive(Default)]
pub struct Xml {
    value: Option<OpenValue>,
}

struct OpenValue {
    /// The value began on a line of its own, as the template writes it.
    is_block: bool,
    is_empty: bool,
    /// The value is quoting a whole call, whose tags are text.
    is_quoting: bool,
}

impl Xml {
    pub fn step<'a>(&mut self, at: Cursor<'a>, arguments: &mut Arguments) -> Match<(Step, Cursor<'a>)> {
        let Some(value) = &mut self.value else {
            if let Some(after) = end_of_call(at).optional()? {
                return Ok((Step::End, after));
            }
            let (key, after) = parameter(at)?;
            let line = after.tag("\n").optional()?;
            arguments.open(key);
            self.value = Some(OpenValue { is_block: line.is_some(), is_empty: true, is_quoting: false });
            return Ok((Step::More, line.unwrap_or(after)));
        };
        if at.rest.is_empty() {
            return Err(at.short());
        }
        if value.is_quoting {
            value.is_quoting = at.tag("</tool_call>").optional()?.is_none();
        } else if let Some(after) = value.end(at, arguments).optional()? {
            arguments.close_text();
            self.value = None;
            return Ok((Step::More, after));
        } else {
            let quoted_call = at.tag("<tool_call>\n<function=").and_then(|name| name.name('>'));
            value.is_quoting = quoted_call.optional()?.is_some();
        }
        let after = at.past_text(|c| c == '\n' || c == '<');
        arguments.text(at.until(after));
        value.is_empty = false;
        Ok((Step::More, after))
    }
}

impl OpenValue {
    /// Where the next parameter or the end of the call starts, if the value ends here.
    fn end<'a>(&self, at: Cursor<'a>, arguments: &Arguments) -> Match<Cursor<'a>> {
        let line = at.tag("\n").optional()?;
        let at = line.unwrap_or(at);
        let starts_line = line.is_some() || self.is_empty;
        if let Some(after) = at.tag("</parameter>").optional()? {
            if self.is_block && !starts_line {
                after.tag("\n")?;
            }
            return parameter(after).map(|_| after).or_try(|| end_of_call(after).map(|_| after));
        }
        // With `</parameter>` left out, only what is unlikely to be text will do.
        require(starts_line && !at.rest.starts_with(char::is_whitespace))?;
        let awaited = parameter(at).and_then(|(key, _)| require(arguments.awaits(key)));
        let last = || at.tags(&["</function>", "</tool_call>"]).and_then(end_of_calling).map(drop);
        awaited.or_try(last).map(|()| at)
    }
}

fn parameter(at: Cursor<'_>) -> Match<(&str, Cursor<'_>)> {
    let (key, after) = at.tags(&["<parameter="])?.name('>')?;
    Ok((bare(key), after))
}

/// Either closing tag may be missing, though not both.
fn end_of_call(at: Cursor) -> Match<Cursor> {
    match at.tags(&["</function>"]) {
        Ok(after) => after.tags(&["</tool_call>"]).or_try(|| end_of_calling(after)),
        Err(Miss::No) => at.tags(&["</tool_call>"]),
        waiting => waiting,
    }
}

/// Looks ahead for the end of the turn or another call.
fn end_of_calling(at: Cursor) -> Match<Cursor> {
    at.end_of_turn().or_try(|| at.tags(&["<tool_call>"])).or_try(|| at.tags(&["<function="])).map(|_| at)
}

/// Models sometimes pad or quote a name, as in real XML.
pub fn bare(name: &str) -> &str {
    name.trim().trim_matches('"')
}
