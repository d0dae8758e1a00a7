//! Pieces of llguidance's Lark notation.

use serde_json::{Value, json};

/// For all of a request's schemas together.
pub const MAX_GRAMMAR_BYTES: usize = 8 << 20;
/// Any text, as a terminal.
pub const ANY: &str = "/(?s:.*)/";
/// Between two tokens of JSON: room to indent, but not for a weak model to go on for ever.
const JSON_SPACE: &str = r" |\n[ \t]{0,40}";

pub fn literal(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', r"\u007f")
}

/// Text that is valid JSON under a validated schema.
pub fn json(schema: &Value) -> String {
    let mut schema = if schema.is_object() { schema.clone() } else { json!({ "allOf": [schema] }) };
    schema["x-guidance"] = json!({ "whitespace_pattern": JSON_SPACE });
    format!("%json {schema}")
}

pub fn one_of(options: &[String]) -> String {
    format!("({})", options.join(" | "))
}

/// A regex for text that has no character of `ends` and starts with none of `words`, which are ASCII.
/// A negated terminal would say it more simply, but costs the lexer far more at every token.
pub fn not_starting_with(words: &[&str], ends: &str) -> String {
    let mut firsts: Vec<u8> = words.iter().map(|word| word.as_bytes()[0]).collect();
    firsts.sort_unstable();
    firsts.dedup();
    let escaped = |byte: &u8| format!(r"\x{byte:02x}");
    let mut options = vec![format!("[^{ends}{}][^{ends}]*", firsts.iter().map(escaped).collect::<String>())];
    for first in &firsts {
        let rests: Vec<_> = words.iter().filter_map(|word| word.strip_prefix(char::from(*first))).collect();
        if !rests.contains(&"") {
            options.push(escaped(first) + &not_starting_with(&rests, ends));
        }
    }
    format!("({})?", options.join("|"))
}
