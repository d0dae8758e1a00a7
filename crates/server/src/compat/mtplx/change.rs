//! One POST's changes to the live settings. A value out of range is clamped.

use std::sync::Arc;

use axum::http::StatusCode;
use riffle_chat::Effort;
use serde_json::{Map, Value, json};

use super::policies::{self, DOES_NOT_THINK};
use super::settings::{key_of, to_json};
use crate::defaults::{LiveDefaults, PARAMETERS, Parameter};
use crate::error::{ApiError, Result};
use crate::model_handle::ModelHandle;

/// The settings that need a restart, each with the flag that sets it.
pub const FIXED_AT_START: [(&str, &str); 9] = [
    ("kv_quant", "--kv-format"),
    ("kv_format", "--kv-format"),
    ("paged_kv_quantization", "--kv-format"),
    ("context_window", "--max-context"),
    ("max_context", "--max-context"),
    ("max_memory", "--max-memory"),
    ("draft", "--draft"),
    ("host", "--host"),
    ("port", "--port"),
];

#[derive(Default)]
pub struct ChangeReport {
    pub applied: Map<String, Value>,
    pub adjusted: Vec<Value>,
    pub ignored: Vec<Value>,
}

/// Any key of `reply` may come back, since clients edit what they were sent.
pub fn check_keys(changes: &Map<String, Value>, reply: &Map<String, Value>) -> Result<()> {
    let refuse =
        |code, key: &str, message| Err(ApiError::new(StatusCode::BAD_REQUEST, code, message).at(key));
    if let Some((key, flag)) = FIXED_AT_START.into_iter().find(|(key, _)| changes.contains_key(*key)) {
        let message = format!("{key} cannot change while the server runs: start it with {flag}");
        return refuse("restart_required", key, message);
    }
    let unknown = Vec::from_iter(changes.keys().map(String::as_str).filter(|&key| !reply.contains_key(key)));
    match unknown.first() {
        Some(first) => {
            refuse("unknown_settings", first, format!("there is no setting {}", unknown.join(", ")))
        }
        None => Ok(()),
    }
}

pub fn apply(
    live: &mut LiveDefaults,
    changes: &Map<String, Value>,
    models: &[Arc<ModelHandle>],
) -> ChangeReport {
    let (mut report, before, mut usable) = (ChangeReport::default(), to_json(live), Vec::new());
    for (key, value) in changes.iter().filter(|(key, _)| before.contains_key(*key)) {
        // `reasoning` and `enable_thinking` are one switch, so an unchanged one must not undo the other.
        let outcome = if before[key] == *value { Ok(()) } else { set(live, key, value, models) };
        match outcome {
            Ok(()) => usable.push((key, value)),
            Err(reason) => report.ignored.push(json!({ "key": key, "reason": reason })),
        }
    }
    let after = to_json(live);
    for (key, requested) in usable {
        let applied = &after[key];
        let is_same = applied == requested || (applied.is_number() && applied.as_f64() == requested.as_f64());
        if !is_same && !requested.is_null() && before[key] != *requested {
            report.adjusted.push(json!({ "key": key, "requested": requested, "applied": applied }));
        }
        report.applied.insert(key.clone(), applied.clone());
    }
    report
}

/// The error is why the value is ignored.
fn set(
    live: &mut LiveDefaults,
    key: &str,
    value: &Value,
    models: &[Arc<ModelHandle>],
) -> std::result::Result<(), String> {
    if let Some(parameter) = PARAMETERS.iter().find(|parameter| key_of(parameter) == key) {
        let value = match value {
            Value::Null => Value::Null,
            _ => clamp(parameter, value.as_f64().ok_or("must be a number, or null")?),
        };
        live.sampling.set(parameter, value);
        return Ok(());
    }
    let may_think = models.is_empty() || models.iter().any(|model| model.abilities.thinks);
    match (key, value) {
        ("depth", _) => return Err(policies::depth_reason(models.last().map(Arc::as_ref))),
        ("reasoning_effort", Value::Null) => live.effort = None,
        (_, Value::Null) => live.thinks = None,
        ("reasoning", mode) if mode == "auto" => live.thinks = None,
        _ if !may_think => return Err(DOES_NOT_THINK.into()),
        ("reasoning", mode) if mode == "on" || mode == "off" => live.thinks = Some(mode == "on"),
        ("reasoning", _) => return Err("must be auto, on or off".into()),
        ("enable_thinking", _) => live.thinks = Some(value.as_bool().ok_or("must be true, false or null")?),
        _ => live.effort = Some(nearest(value.as_str().unwrap_or_default().parse()?, models)),
    }
    Ok(())
}

/// The lowest level that the models support and that is at least `wanted`, or else their highest.
fn nearest(wanted: Effort, models: &[Arc<ModelHandle>]) -> Effort {
    let known = || models.iter().flat_map(|model| model.abilities.efforts.iter().copied());
    known().filter(|&effort| effort >= wanted).min().or_else(|| known().max()).unwrap_or(wanted)
}

fn clamp(Parameter { range, is_count, .. }: &Parameter, number: f64) -> Value {
    let number = number.clamp(*range.start(), *range.end());
    if *is_count { (number.round() as u64).into() } else { number.into() }
}
