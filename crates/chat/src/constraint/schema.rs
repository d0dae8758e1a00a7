//! Validates a JSON Schema: each keyword is enforced, refused, or one that asserts nothing.

use std::collections::HashSet;

use llguidance::derivre::{RegexAst, RegexBuilder};
use llguidance::regex_to_lark;
use serde_json::{Map, Value, json};

use super::keywords::{BOUNDS, COUNTS, NAMED_SUBSCHEMAS, SUBSCHEMAS, TYPES, UNSUPPORTED};
use super::schema_error::SchemaError;
use super::{formats, references};

const MAX_DEPTH: usize = 64;
const MAX_SUBSCHEMAS: usize = 10_000;
/// llguidance compares every two of an object's patterns.
const MAX_PATTERN_PROPERTIES: usize = 64;
/// Any optional property may come next, and llguidance follows only so many alternatives at once.
const MAX_OPTIONAL_PROPERTIES: usize = 400;
/// Counting a string's characters costs the lexer new states at each, and it runs out at about 40,000.
const LONGEST_COUNTED_STRING: u64 = 32_768;
const WIDEST_BOUND: f64 = 9e18;

pub struct ValidatedSchema {
    /// With only the keywords that the grammar enforces.
    pub root: Value,
    pub has_references: bool,
    /// The least `maxLength` that was left out as too great to count.
    pub longest_string: usize,
}

#[derive(Default)]
struct Validator {
    subschemas: usize,
    /// Each `$ref`'s path and JSON pointer.
    references: Vec<(String, String)>,
    longest_string: Option<usize>,
}

impl ValidatedSchema {
    pub fn validate(schema: &Value) -> Result<Self, SchemaError> {
        let mut validator = Validator::default();
        let root = validator.schema(schema, "", 1)?;
        references::check(&root, &validator.references)?;
        let longest_string = validator.longest_string.unwrap_or(usize::MAX);
        Ok(Self { root, has_references: !validator.references.is_empty(), longest_string })
    }

    /// What the `$ref` of a part of this schema points to.
    pub fn target(&self, part: &Value) -> Option<&Value> {
        self.root.pointer(part["$ref"].as_str()?.strip_prefix('#')?)
    }

    /// A standalone copy of a subschema, with its references intact, restricted to `types`.
    pub fn detach(&self, part: &Value, types: &[&str]) -> Value {
        let mut detached = json!({ "allOf": [part, { "type": types }] });
        if self.has_references {
            detached["$defs"] = json!({ "root": self.root });
            references::repoint(&mut detached);
        }
        detached
    }
}

fn check_properties(schema: &Value, path: &str) -> Result<(), SchemaError> {
    let names = |keyword: &str| schema[keyword].as_object().into_iter().flat_map(Map::keys);
    let required: HashSet<_> =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let optional = names("properties").filter(|name| !required.contains(name.as_str())).count();
    let counts = [
        ("properties", "optional properties", optional, MAX_OPTIONAL_PROPERTIES),
        ("patternProperties", "patterns", names("patternProperties").count(), MAX_PATTERN_PROPERTIES),
    ];
    match counts.into_iter().find(|(.., count, limit)| count > limit) {
        Some((keyword, what, count, limit)) => {
            let problem = format!("has {count} {what}, but at most {limit} can be enforced");
            Err(SchemaError::new(&format!("{path}.{keyword}"), problem))
        }
        None => Ok(()),
    }
}

/// Rewrites `format` as a pattern, and clamps numeric bounds to the range that llguidance can express.
fn simplify(mut keywords: Map<String, Value>) -> Value {
    if let Some(regex) = keywords.shift_remove("format").and_then(|name| formats::regex(name.as_str()?)) {
        let rest = keywords.shift_remove("allOf").map(|all| json!({ "allOf": all }));
        let all = rest.into_iter().chain([json!({ "pattern": format!("^(?:{regex})$") })]);
        keywords.insert("allOf".into(), all.collect());
    }
    for (keyword, sign) in
        [("minimum", -1.0), ("exclusiveMinimum", -1.0), ("maximum", 1.0), ("exclusiveMaximum", 1.0)]
    {
        if let Some(bound) = keywords.get_mut(keyword)
            && bound.as_f64().is_some_and(|bound| bound * sign > WIDEST_BOUND)
        {
            *bound = (sign * WIDEST_BOUND).into();
        }
    }
    keywords.into()
}

impl Validator {
    fn schema(&mut self, schema: &Value, path: &str, depth: usize) -> Result<Value, SchemaError> {
        self.subschemas += 1;
        if depth > MAX_DEPTH {
            return Err(SchemaError::new("", format!("is nested more than {MAX_DEPTH} schemas deep")));
        }
        if self.subschemas > MAX_SUBSCHEMAS {
            return Err(SchemaError::new("", format!("holds more than {MAX_SUBSCHEMAS} schemas")));
        }
        let keywords = match schema {
            Value::Bool(_) => return Ok(schema.clone()),
            Value::Object(keywords) => keywords,
            _ => return Err(SchemaError::new(path, "must be a schema: an object or a boolean")),
        };
        check_properties(schema, path)?;
        let mut kept = Map::new();
        for (keyword, value) in keywords {
            let path = format!("{path}.{keyword}");
            let validated = match value {
                Value::Object(named) if NAMED_SUBSCHEMAS.contains(&keyword.as_str()) => {
                    let validate = |(name, inner): (&String, _)| {
                        Ok((name.clone(), self.schema(inner, &format!("{path}.{name}"), depth + 1)?))
                    };
                    Some(named.iter().map(validate).collect::<Result<_, _>>()?)
                }
                _ if !SUBSCHEMAS.contains(&keyword.as_str()) => {
                    let is_kept = self.is_enforced(keyword, value, schema, &path, depth);
                    is_kept.map_err(|problem| SchemaError::new(&path, problem))?.then(|| value.clone())
                }
                Value::Array(list) => {
                    let validate =
                        |(index, inner)| self.schema(inner, &format!("{path}[{index}]"), depth + 1);
                    Some(list.iter().enumerate().map(validate).collect::<Result<_, _>>()?)
                }
                _ => Some(self.schema(value, &path, depth + 1)?),
            };
            kept.extend(validated.map(|value| (keyword.clone(), value)));
        }
        Ok(simplify(kept))
    }

    /// For a keyword that holds no schemas. False if the grammar does not need it.
    fn is_enforced(
        &mut self,
        keyword: &str,
        value: &Value,
        schema: &Value,
        path: &str,
        depth: usize,
    ) -> Result<bool, String> {
        let require =
            |is_valid: bool, kind: &str| if is_valid { Ok(true) } else { Err(format!("must be {kind}")) };
        let is_type = |name: &Value| TYPES.iter().any(|known| name == known);
        let is_list_of =
            |test: &dyn Fn(&Value) -> bool| value.as_array().is_some_and(|list| list.iter().all(test));
        match (keyword, value) {
            ("const", _) => Ok(true),
            ("enum", _) => require(value.is_array(), "an array"),
            ("required", _) => require(is_list_of(&Value::is_string), "an array of strings"),
            ("type", _) => require(is_type(value) || is_list_of(&is_type), "one or more of JSON's types"),
            ("$ref", Value::String(target)) if target == "#" || target.starts_with("#/") => {
                self.references.push((path.into(), target[1..].into()));
                Ok(true)
            }
            ("$ref", _) => Err("must point into this schema, as #/$defs/name does; none is fetched".into()),
            ("$id", _) if depth > 1 => Err("is supported only at the root".into()),
            ("pattern", Value::String(pattern)) => {
                let compiled = RegexBuilder::new().mk(&RegexAst::SearchRegex(regex_to_lark(pattern, "dw")));
                require(compiled.is_ok(), "a regular expression without look-arounds, \\b or back-references")
            }
            ("format", _) if schema["type"].as_str().is_some_and(|name| name != "string") => Ok(false),
            ("format", Value::String(name)) if formats::regex(name).is_some() => Ok(true),
            ("format", Value::String(name)) => Err(format!("the format {name:?} cannot be enforced")),
            ("pattern" | "format", _) => require(false, "a string"),
            ("maxLength", _) if value.as_u64().is_some_and(|length| length > LONGEST_COUNTED_STRING) => {
                let length = value.as_u64().and_then(|length| usize::try_from(length).ok());
                self.longest_string = self.longest_string.into_iter().chain(length).min();
                Ok(false)
            }
            ("uniqueItems", Value::Bool(false)) => Ok(false),
            ("propertyNames", _) if *value == json!({ "type": "string" }) => Ok(false),
            _ if COUNTS.contains(&keyword) => require(value.is_u64(), "a count"),
            // Draft 4 has booleans for the exclusive bounds.
            _ if BOUNDS.contains(&keyword) => require(value.is_number() || value.is_boolean(), "a number"),
            _ if NAMED_SUBSCHEMAS.contains(&keyword) => require(false, "an object"),
            _ if UNSUPPORTED.contains(&keyword) => Err("this keyword cannot be enforced".into()),
            _ => Ok(false),
        }
    }
}
