//! What one model's requests get for the fields that they leave out.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Each is named and bounded as in a request. Live settings win over these, and these over the model's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Defaults {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<usize>,
    pub min_p: Option<f64>,
    pub presence_penalty: Option<f64>,
    pub frequency_penalty: Option<f64>,
    pub repetition_penalty: Option<f64>,
    pub max_tokens: Option<usize>,
    pub chat_template_kwargs: Map<String, Value>,
}
