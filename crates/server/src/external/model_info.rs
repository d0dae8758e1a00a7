//! What an engine says about its model: Splash in `/v1/models`, llama-server in `/props`.

use riffle_chat::{Abilities, CallSyntax, Effort, Support};
use riffle_engine::Sampling;
use serde_json::Value;

use super::client::Endpoint;
use super::command::MODEL_ID;

pub struct ExternalModelInfo {
    pub context: usize,
    pub has_vision: bool,
    pub abilities: Abilities,
    pub sampling: Sampling,
    pub slots: Option<u64>,
}

impl ExternalModelInfo {
    /// `None` until the engine lists the model.
    pub async fn fetch(endpoint: &Endpoint) -> Option<Self> {
        let models = endpoint.get("/v1/models").await?;
        let entry = models["data"].as_array()?.iter().find(|entry| entry["id"] == MODEL_ID)?;
        let props = endpoint.get("/props").await.unwrap_or_default();
        let settings = &props["default_generation_settings"];
        Some(Self {
            context: entry["context_length"].as_u64().or(settings["n_ctx"].as_u64())? as usize,
            has_vision: entry["vision"] == true || props["modalities"]["vision"] == true,
            abilities: abilities(&entry["reasoning"], props["chat_template"].as_str()),
            sampling: sampling(&settings["params"]),
            slots: props["total_slots"].as_u64(),
        })
    }
}

/// llama-server does not say how a model thinks, so that is judged by the words in its template.
fn abilities(reasoning: &Value, template: Option<&str>) -> Abilities {
    let effort = |name: &Value| name.as_str()?.parse::<Effort>().ok();
    let mentions = |word| template.is_some_and(|source| source.contains(word));
    let efforts: Vec<Effort> = match reasoning["efforts"].as_array() {
        Some(names) => names.iter().filter_map(effort).collect(),
        None => {
            let (has_switch, has_levels) = (mentions("enable_thinking"), mentions("reasoning_effort"));
            let guesses = [
                (Effort::None, has_switch),
                (Effort::Low, has_levels),
                (Effort::Medium, has_levels),
                (Effort::High, has_switch || has_levels || mentions("<think>")),
            ];
            guesses.into_iter().filter_map(|(effort, is_known)| is_known.then_some(effort)).collect()
        }
    };
    Abilities {
        thinks: !efforts.is_empty(),
        efforts,
        default_effort: effort(&reasoning["default"]),
        later_system: Support::Native,
        tools: Support::Native,
        call_syntax: CallSyntax::Json,
        template: template.map(str::to_owned),
    }
}

/// Missing values get Splash's documented defaults, since Splash has no `/props`.
fn sampling(params: &Value) -> Sampling {
    let number = |name: &str, usual| params[name].as_f64().unwrap_or(usual) as f32;
    Sampling {
        temperature: number("temperature", 1.0),
        top_k: number("top_k", 20.0) as usize,
        top_p: number("top_p", 0.95),
        min_p: number("min_p", 0.0),
        repetition_penalty: number("repeat_penalty", 1.0),
        ..Sampling::default()
    }
}
