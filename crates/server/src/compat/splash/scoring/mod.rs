//! Answers a closed question from one row of logits, with no text generated.
//!
//! A scoring `prompt` shows the model a state, a question and lettered options; the logits of the letters
//! are the answer. `judgments` and `system_one` are the two wire formats.

mod judgments;
mod prompt;
mod question;
mod request;
mod system_one;

pub use judgments::judgments;
pub use system_one::system_one;

use serde_json::Value;

use crate::body::Fields;
use crate::error::Result;

/// What both routes take as a state, a question or a description.
fn content(fields: &mut Fields, name: &str) -> Result<Option<Value>> {
    match fields.optional(name)? {
        Some(value) if !is_content(&value) => Err(fields.invalid(name, NOT_CONTENT)),
        value => Ok(value),
    }
}

const NOT_CONTENT: &str = "must be a string, an object or an array";

fn is_content(value: &Value) -> bool {
    value.is_string() || value.is_object() || value.is_array()
}

fn softmax(logits: &[f32]) -> Vec<f64> {
    let peak = f64::from(logits.iter().copied().fold(f32::NEG_INFINITY, f32::max));
    let weights = logits.iter().map(|&logit| (f64::from(logit) - peak).exp());
    let total: f64 = weights.clone().sum();
    weights.map(|weight| weight / total).collect()
}
