//! The `$ref`s of a validated schema.

use std::collections::HashMap;

use serde_json::Value;

use super::keywords::{NAMED_SUBSCHEMAS, SUBSCHEMAS};
use super::schema_error::SchemaError;

/// Refuses dangling and circular references. `references` has each one's path and JSON pointer.
pub fn check(root: &Value, references: &[(String, String)]) -> Result<(), SchemaError> {
    // For each pointer, the reference whose chain first led to it.
    let mut reached_by = HashMap::new();
    for (index, (path, pointer)) in references.iter().enumerate() {
        let mut next =
            Some(root.pointer(pointer).ok_or_else(|| SchemaError::new(path, "points to no schema"))?);
        while let Some(pointer) = next.and_then(|target| target["$ref"].as_str()?.strip_prefix('#')) {
            match reached_by.insert(pointer, index) {
                Some(earlier) if earlier == index => {
                    return Err(SchemaError::new(path, "leads only back to itself"));
                }
                Some(_) => break,
                None => next = root.pointer(pointer),
            }
        }
    }
    Ok(())
}

/// Rewrites the references of a schema whose old root is now `#/$defs/root`.
pub fn repoint(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    for (keyword, value) in keywords {
        match value {
            Value::String(target) if keyword == "$ref" => target.insert_str(1, "/$defs/root"),
            Value::Object(named) if NAMED_SUBSCHEMAS.contains(&keyword.as_str()) => {
                named.values_mut().for_each(repoint)
            }
            _ if !SUBSCHEMAS.contains(&keyword.as_str()) => {}
            Value::Array(list) => list.iter_mut().for_each(repoint),
            single => repoint(single),
        }
    }
}
