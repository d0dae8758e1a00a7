//! What can be changed for a model, and the reason for whatever cannot, for a client to show.

use riffle_chat::Effort;
use serde_json::{Map, Value, json};

use super::change::NUMBERS;
use crate::app::{App, Backend};

pub const DOES_NOT_THINK: &str = "this model does not think";
const NOT_LOADED: &str = "the model is not loaded";

pub fn policies(app: Option<&App>) -> Map<String, Value> {
    let (reasoning, context) = (reasoning(app), app.map(App::max_context));
    let draft = json!({ "supported": false, "disabled_reason": depth_reason(app) });
    let external = app.and_then(App::external);
    let kv_quant = match external {
        Some(engine) => {
            let reason = format!("{} chooses the format of its own cache", engine.kind.name());
            json!({ "supported": false, "modes": [], "restart_required": true, "disabled_reason": reason })
        }
        None => json!({
            "supported": true,
            "modes": ["int8", "bf16", "f32"],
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
    let range = |range: &super::change::Range| {
        (range.key.to_owned(), json!({ "minimum": range.minimum, "maximum": range.maximum }))
    };
    let lack = |(feature, reason): (&str, String)| json!({ "feature": feature, "reason": reason });
    let controls = json!({
        "engine": app.map(|_| external.map_or("riffle", |engine| engine.kind.name())),
        "sampling": Map::from_iter(NUMBERS.iter().map(range)),
        "reasoning": reasoning,
        "draft_control": draft,
        "kv_quant": kv_quant,
        "context_window": context_window,
        "unsupported": Value::from_iter(external.into_iter().flat_map(|engine| engine.lacks()).map(lack)),
    });
    let all = [
        ("model", app.map(App::name).into()),
        ("reasoning_policy", reasoning),
        ("kv_quant_policy", kv_quant),
        ("context_window_policy", context_window),
        ("draft_control", draft),
        ("sampling_defaults", app.map(sampling).unwrap_or_default().into()),
        ("model_controls", controls),
    ];
    all.into_iter().map(|(key, policy)| (key.to_owned(), policy)).collect()
}

pub fn depth_reason(app: Option<&App>) -> String {
    let engine = app.and_then(App::external).map_or("riffle", |engine| engine.kind.name());
    format!("{engine} decides for itself how many tokens to draft")
}

fn reasoning(app: Option<&App>) -> Value {
    let abilities = app.map(|app| &app.abilities).filter(|abilities| abilities.thinks);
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
        "disabled_reason": abilities.is_none().then_some(if app.is_some() { DOES_NOT_THINK } else { NOT_LOADED }),
    })
}

/// What a request gets where neither it nor a live setting speaks.
fn sampling(app: &App) -> Map<String, Value> {
    let own = match &app.backend {
        Backend::Own(served) => &served.chat.sampling,
        Backend::External(engine) => &engine.facts.sampling,
    };
    // By way of its shortest spelling, or 0.95 would come out as 0.949999988079071.
    let short = |number: f32| Value::from(number.to_string().parse::<f64>().ok());
    let all = [
        ("temperature", short(own.temperature)),
        ("top_p", short(own.top_p)),
        ("top_k", own.top_k.into()),
        ("min_p", short(own.min_p)),
        ("presence_penalty", short(own.presence_penalty)),
        ("frequency_penalty", short(own.frequency_penalty)),
        ("repetition_penalty", short(own.repetition_penalty)),
    ];
    let chosen = app.profile().defaults.numbers();
    all.into_iter().chain(chosen).map(|(key, value)| (key.to_owned(), value)).collect()
}
