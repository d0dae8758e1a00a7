//! The parameters of an XML call. Strings are written bare, and other values as JSON.

use serde_json::Value;

use super::lark::{self, ANY, MAX_GRAMMAR_BYTES, literal, not_starting_with, one_of};
use super::raw_string;
use super::schema::ValidatedSchema;
use super::schema_error::SchemaError;
use crate::schema::{self as reading, Types};

/// For a tool that is not strict.
pub const ANY_PARAMETERS: &str = "(KEY ANY_VALUE)*";
/// The keywords that a list of parameters can enforce, or that assert nothing by themselves.
const ROOT_KEYWORDS: [&str; 6] =
    ["type", "properties", "required", "additionalProperties", "$defs", "definitions"];
const MAX_REFERENCE_CHAIN: usize = 8;

/// `BARE` is text in which the parser finds no end of a value: no line starts with one of a call's
/// tags, or ends with `</parameter>`.
pub fn terminals() -> String {
    let tags = ["parameter=", "/parameter>", "function=", "/function>", "/tool_call>"];
    let (first, last) = (not_starting_with(&tags, r"<\n"), not_starting_with(&["/parameter>"], r"<\n"));
    format!(
        r#"
KEY: /<parameter=[^<>\n]{{1,50}}>\n/
END: "\n</parameter>\n"
LINE: /([^<\n]+|<{first})((<[^<\n]*)*<({last}|\/parameter>[^<\n]+))?/
BARE: LINE? ("\n" LINE?)*
ANY_VALUE: BARE END
"#
    )
}

/// Rules that define `arguments_{tool}`: the schema's properties, in its order.
pub fn strict_parameters(tool: usize, schema: &ValidatedSchema) -> Result<String, SchemaError> {
    let is_alias = schema.root.as_object().is_some_and(|keywords| {
        keywords.keys().all(|keyword| ["$ref", "$defs", "definitions"].contains(&keyword.as_str()))
    });
    let object = schema.target(&schema.root).filter(|_| is_alias).unwrap_or(&schema.root);
    let mut keywords = object.as_object().into_iter().flat_map(|keywords| keywords.keys());
    if let Some(keyword) = keywords.find(|keyword| !ROOT_KEYWORDS.contains(&keyword.as_str())) {
        return Err(SchemaError::new(
            &format!(".{keyword}"),
            "cannot be enforced on this model's list of parameters",
        ));
    }
    let required: Vec<_> =
        object["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let listed =
        object["properties"].as_object().into_iter().flatten().map(|(key, part)| (key.as_str(), part));
    let unlisted = required.iter().filter(|&&key| object["properties"].get(key).is_none());
    let other = object.get("additionalProperties").unwrap_or(&Value::Bool(true));

    let (mut rules, mut sequence) = (String::new(), String::new());
    for (index, (key, part)) in listed.chain(unlisted.map(|&key| (key, other))).enumerate() {
        let schema_error = |problem: &str| SchemaError::new(&format!(".properties.{key}"), problem);
        if key.is_empty() || key.trim() != key || key.contains(['<', '>', '\n']) {
            return Err(schema_error("this name cannot be written in this model's calls"));
        }
        let types = reading::Schema::new(&schema.root).property(key).types();
        let value = value(schema, part, &types, &format!("STRING_{tool}_{index}"), &mut rules);
        let optional = if required.contains(&key) { "" } else { "?" };
        let value = match value.map_err(|problem| schema_error(&problem))? {
            Some(value) => value,
            None if optional.is_empty() => return Err(schema_error("is required, but no value fits it")),
            None => continue,
        };
        sequence += &format!(" ({} {value}){optional}", literal(&format!("<parameter={key}>\n")));
        if rules.len() + sequence.len() > MAX_GRAMMAR_BYTES {
            return Err(SchemaError::new(
                "",
                format!("is too large to enforce: the limit is a grammar of {MAX_GRAMMAR_BYTES} bytes"),
            ));
        }
    }
    Ok(format!("{rules}arguments_{tool}: \"\"{sequence}\n"))
}

/// A value and its closing tag, or `None` if the schema allows none. It may define the terminal `name`.
/// `types` are the JSON types that the parser will look for.
fn value(
    schema: &ValidatedSchema,
    part: &Value,
    types: &Types,
    name: &str,
    rules: &mut String,
) -> Result<Option<String>, String> {
    let strings = raw_string::terminal(schema, part)?;
    let &Types { null, boolean, integer, number, array, object, .. } = types;
    let kinds = ["null", "boolean", "integer", "number", "array", "object"].into_iter();
    let read = kinds
        .zip([null, boolean, integer || number, number, array, object])
        .filter_map(|(kind, is_read)| is_read.then_some(kind));
    let others: Vec<_> = read.clone().filter(|kind| admits(schema, part, kind, 0)).collect();
    let mut options = Vec::new();
    if let Some(strings) = strings {
        let unmistakable: String = read.map(|kind| format!(" & ~{}", lookalike(kind))).collect();
        let fitting = if strings == ANY { String::new() } else { format!(" & {strings}") };
        *rules += &format!("{name}: (BARE{fitting}{unmistakable}) END\n");
        options.push(name.into());
    }
    if !others.is_empty() {
        options.push(format!("{} END", lark::json(&schema.detach(part, &others))));
    }
    Ok((!options.is_empty()).then(|| one_of(&options)))
}

/// Bare strings that would be read as another type, by the parser or by the grammar's own lexer.
fn lookalike(kind: &str) -> String {
    let scalar = |regex: &str| format!(r"/\s*({regex})\s*(\n(?s:.*))?/");
    match kind {
        "null" => scalar("null|None"),
        "boolean" => scalar("[tT]rue|[fF]alse"),
        "array" => r"/\s*\[(?s:.*)/".into(),
        "object" => r"/\s*\{(?s:.*)/".into(),
        _ => scalar(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?"),
    }
}

/// Whether a value of this type gets past the schema's `type`, `enum` and `const`.
fn admits(schema: &ValidatedSchema, part: &Value, kind: &str, references: usize) -> bool {
    let is_named = |name: &Value| name == kind || name == "number" && kind == "integer";
    let is_of_kind = |value: &Value| match value {
        Value::Null => kind == "null",
        Value::Bool(_) => kind == "boolean",
        Value::Number(number) => kind == if number.is_f64() { "number" } else { "integer" },
        Value::String(_) => kind == "string",
        Value::Array(_) => kind == "array",
        Value::Object(_) => kind == "object",
    };
    let inner = |inner: &Value| admits(schema, inner, kind, references);
    let any = |keyword, test: &dyn Fn(&Value) -> bool| match part.get(keyword) {
        Some(Value::Array(list)) => list.iter().any(test),
        single => single.is_none_or(test),
    };
    *part != false
        && any("type", &is_named)
        && any("enum", &is_of_kind)
        && part.get("const").is_none_or(is_of_kind)
        && any("anyOf", &inner)
        && any("oneOf", &inner)
        && part["allOf"].as_array().is_none_or(|all| all.iter().all(inner))
        && schema.target(part).is_none_or(|target| {
            references >= MAX_REFERENCE_CHAIN || admits(schema, target, kind, references + 1)
        })
}
