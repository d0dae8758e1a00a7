use serde_json::{Value, json};

const FORMATS: [&str; 10] =
    ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid"];

/// Schemas of one value. They may refer to `definitions`.
pub fn values() -> Vec<Value> {
    let mut values = vec![
        json!({ "type": "boolean" }),
        json!({ "type": "string" }),
        json!({ "type": "string", "minLength": 3, "maxLength": 6 }),
        json!({ "type": "string", "maxLength": 524_288, "description": "Long", "default": "" }),
        json!({ "type": "string", "pattern": r"^[a-f]{2}/\d+$|^x\$|é$" }),
        json!({ "type": "string", "pattern": "[0-9]", "maxLength": 4 }),
        json!({ "type": "integer", "exclusiveMinimum": 0, "maximum": 9_007_199_254_740_991_u64 }),
        json!({ "type": "integer", "minimum": -50, "maximum": 50, "multipleOf": 7 }),
        json!({ "type": "number", "minimum": -1.5, "exclusiveMaximum": 2.25, "format": "double" }),
        json!({ "enum": ["red", "007", "true", "a \"b\"\n", ""] }),
        json!({ "enum": [1, null, "two", [3], { "four": 4 }] }),
        json!({ "const": 12 }),
        json!({ "type": ["string", "null"], "minLength": 1 }),
        json!({ "anyOf": [{ "type": "integer", "minimum": 10 }, { "type": "string", "pattern": "^[0-9a]{1,2}$" }] }),
        json!({ "oneOf": [{ "type": "boolean" }, { "type": "array", "items": { "type": "null" } }] }),
        json!({ "allOf": [{ "type": "string", "minLength": 2 }, { "pattern": "^[ab]+$" }] }),
        json!({ "type": "array", "items": { "type": "integer" }, "minItems": 2, "maxItems": 100_000 }),
        json!({ "type": "array", "prefixItems": [{ "type": "string" }, { "type": "boolean" }], "items": false }),
        json!({ "type": "object", "properties": {} }),
        json!({ "type": "object", "additionalProperties": { "type": "boolean" }, "propertyNames": { "type": "string" } }),
        json!({ "$ref": "#/$defs/tree" }),
        json!({ "$ref": "#/$defs/size" }),
        json!({}),
    ];
    values.extend(FORMATS.map(|format| json!({ "type": "string", "format": format })));
    values
}

/// An object of three of the values, of which the last is optional.
pub fn object(seed: usize) -> Value {
    let values = values();
    let value = |index: usize| &values[index % values.len()];
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": { "not": value(seed), "größe": value(seed / 3 + 11), "$ref": value(seed * 7 + 5) },
        "required": ["not", "größe"],
        "additionalProperties": false,
        "$defs": {
            "size": { "type": "string", "enum": ["S", "M"] },
            "tree": {
                "type": "object",
                "properties": { "size": { "$ref": "#/$defs/size" }, "next": { "$ref": "#/$defs/tree" } },
                "required": ["size"],
                "additionalProperties": false,
            },
        },
    })
}
