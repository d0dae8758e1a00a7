//! One POST's changes to the live settings. A value out of range snaps to the nearest in it.

use std::sync::Arc;

use axum::http::StatusCode;
use riffle_chat::Effort;
use serde_json::{Map, Value, json};

use super::Live;
use super::policies::{self, DOES_NOT_THINK};
use crate::app::App;
use crate::error::{ApiError, Result};

pub const MAX_TOKENS: &str = "max_response_tokens";
/// Beyond any context or vocabulary.
const LARGEST_COUNT: f64 = (1 << 24) as f64;

pub struct Range {
    pub key: &'static str,
    pub minimum: f64,
    pub maximum: f64,
    pub is_count: bool,
}

/// The ranges are those of a request, which these values are put into.
pub const NUMBERS: [Range; 8] = [
    Range { key: "temperature", minimum: 0.0, maximum: 2.0, is_count: false },
    Range { key: "top_p", minimum: 0.0, maximum: 1.0, is_count: false },
    Range { key: "top_k", minimum: 0.0, maximum: LARGEST_COUNT, is_count: true },
    Range { key: "min_p", minimum: 0.0, maximum: 1.0, is_count: false },
    Range { key: "presence_penalty", minimum: -2.0, maximum: 2.0, is_count: false },
    Range { key: "frequency_penalty", minimum: -2.0, maximum: 2.0, is_count: false },
    Range { key: "repetition_penalty", minimum: 0.01, maximum: 100.0, is_count: false },
    Range { key: MAX_TOKENS, minimum: 1.0, maximum: LARGEST_COUNT, is_count: true },
];

/// With the flag that sets each.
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
pub struct Report {
    pub applied: Map<String, Value>,
    pub adjusted: Vec<Value>,
    pub ignored: Vec<Value>,
}

/// Any key of `reply` may come back, since clients edit what they were sent.
pub fn check_keys(asked: &Map<String, Value>, reply: &Map<String, Value>) -> Result<()> {
    let refuse =
        |code, key: &str, message| Err(ApiError::new(StatusCode::BAD_REQUEST, code, message).at(key));
    if let Some((key, flag)) = FIXED_AT_START.into_iter().find(|(key, _)| asked.contains_key(*key)) {
        let message = format!("{key} cannot change while the server runs: start it with {flag}");
        return refuse("restart_required", key, message);
    }
    let unknown = Vec::from_iter(asked.keys().map(String::as_str).filter(|&key| !reply.contains_key(key)));
    match unknown.first() {
        Some(first) => {
            refuse("unknown_settings", first, format!("there is no setting {}", unknown.join(", ")))
        }
        None => Ok(()),
    }
}

pub fn apply(live: &mut Live, asked: &Map<String, Value>, models: &[Arc<App>]) -> Report {
    let (mut report, before, mut usable) = (Report::default(), live.json(), Vec::new());
    for (key, value) in asked.iter().filter(|(key, _)| before.contains_key(*key)) {
        // An echo of the switch's other name must not undo a change to it.
        let outcome = if before[key] == *value { Ok(()) } else { set(live, key, value, models) };
        match outcome {
            Ok(()) => usable.push((key, value)),
            Err(reason) => report.ignored.push(json!({ "key": key, "reason": reason })),
        }
    }
    let after = live.json();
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
fn set(live: &mut Live, key: &str, value: &Value, models: &[Arc<App>]) -> std::result::Result<(), String> {
    if let Some(range) = NUMBERS.iter().find(|range| range.key == key) {
        match value {
            Value::Null => live.numbers.remove(key),
            _ => live
                .numbers
                .insert(key.into(), range.snap(value.as_f64().ok_or("must be a number, or null")?)),
        };
        return Ok(());
    }
    let may_think = models.is_empty() || models.iter().any(|app| app.abilities.thinks);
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

/// The least level that is enough among those that the models tell apart, or else the greatest.
fn nearest(wanted: Effort, models: &[Arc<App>]) -> Effort {
    let known = || models.iter().flat_map(|app| app.abilities.efforts.iter().copied());
    known().filter(|&effort| effort >= wanted).min().or_else(|| known().max()).unwrap_or(wanted)
}

impl Range {
    fn snap(&self, number: f64) -> Value {
        let number = number.clamp(self.minimum, self.maximum);
        if self.is_count { (number.round() as u64).into() } else { number.into() }
    }
}
