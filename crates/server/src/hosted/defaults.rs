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

impl Defaults {
    /// Those that are set, under their names in a request.
    pub(crate) fn numbers(&self) -> impl Iterator<Item = (&'static str, Value)> + use<> {
        let all: [(_, Value); 8] = [
            ("temperature", self.temperature.into()),
            ("top_p", self.top_p.into()),
            ("top_k", self.top_k.into()),
            ("min_p", self.min_p.into()),
            ("presence_penalty", self.presence_penalty.into()),
            ("frequency_penalty", self.frequency_penalty.into()),
            ("repetition_penalty", self.repetition_penalty.into()),
            ("max_tokens", self.max_tokens.into()),
        ];
        all.into_iter().filter(|(_, value)| !value.is_null())
    }
}
