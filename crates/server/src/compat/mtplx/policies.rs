//! What can be changed for a model, and the reason for whatever cannot, for a client to show.

use riffle_chat::Effort;
use serde_json::{Map, Value, json};

use super::settings::key_of;
use crate::defaults::{PARAMETERS, Parameter, model_sampling};
use crate::generator::Feature;
use crate::model_handle::ModelHandle;

pub const DOES_NOT_THINK: &str = "this model does not think";
const NOT_LOADED: &str = "the model is not loaded";

pub fn policies(model: Option<&ModelHandle>) -> Map<String, Value> {
    let (reasoning, context) = (reasoning(model), model.map(|model| model.generator.max_context()));
    let draft = json!({ "supported": false, "disabled_reason": depth_reason(model) });
    let generator = model.map(|model| &model.generator);
    let kv_quant = match generator.filter(|generator| generator.as_local().is_none()) {
        Some(external) => {
            let reason = format!("{} chooses the format of its own cache", external.engine_name());
            json!({ "supported": false, "modes": [], "restart_required": true, "disabled_reason": reason })
        }
        None => json!({
            "supported": true,
            "modes": ["int8", "int4", "bf16", "f32"],
            "restart_required": true,
            "disabled_reason": "the memory plan depends on it: start the server with --kv-format",
        }),
    };
    let context_window = json!({
        "minimum": context,
        "maximum": context,
        "default": context,
        "step": 1,
        "restart_required": true,
        "disabled_reason": "it is fixed when the model loads, by --max-context or its max_context_window",
    });
    let range = |parameter: &Parameter| {
        let (minimum, maximum) = parameter.range.clone().into_inner();
        (key_of(parameter).to_owned(), json!({ "minimum": minimum, "maximum": maximum }))
    };
    let lack = |(feature, reason): (Feature, String)| json!({ "feature": feature.name(), "reason": reason });
    let controls = json!({
        "engine": generator.map(|generator| generator.engine_name()),
        "sampling": Map::from_iter(PARAMETERS.iter().map(range)),
        "reasoning": reasoning,
        "draft_control": draft,
        "kv_quant": kv_quant,
        "context_window": context_window,
        "unsupported": Value::from_iter(generator.into_iter().flat_map(|generator| generator.unsupported()).map(lack)),
    });
    let all = [
        ("model", model.map(ModelHandle::id).into()),
        ("reasoning_policy", reasoning),
        ("kv_quant_policy", kv_quant),
        ("context_window_policy", context_window),
        ("draft_control", draft),
        ("sampling_defaults", model.map(model_sampling).unwrap_or_default().into()),
        ("model_controls", controls),
    ];
    all.into_iter().map(|(key, policy)| (key.to_owned(), policy)).collect()
}

pub fn depth_reason(model: Option<&ModelHandle>) -> String {
    let engine = model.map_or("riffle", |model| model.generator.engine_name());
    format!("{engine} decides for itself how many tokens to draft")
}

fn reasoning(model: Option<&ModelHandle>) -> Value {
    let abilities = model.map(|model| &model.abilities).filter(|abilities| abilities.thinks);
    let efforts = abilities.map_or(&[][..], |abilities| &abilities.efforts);
    let modes: &[&str] = match abilities {
        Some(_) if efforts.contains(&Effort::None) => &["auto", "on", "off"],
        Some(_) => &["auto", "on"],
        None => &[],
    };
    let levels = efforts.iter().filter(|&&effort| effort != Effort::None);
    json!({
        "supported": abilities.is_some(),
        "modes": modes,
        "effort_levels": Value::from_iter(levels.map(|effort| effort.name())),
        "default_effort": abilities.and_then(|abilities| abilities.default_effort).map(Effort::name),
        "disabled_reason": abilities.is_none().then_some(if model.is_some() { DOES_NOT_THINK } else { NOT_LOADED }),
    })
}
