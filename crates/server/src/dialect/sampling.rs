//! The fields that steer generation. Every route takes them under OpenAI's and llama-server's names.

use riffle_chat::{Generation, Tokenizer};
use riffle_engine::Sampling;
use serde_json::{Number, Value, json};

use super::prompt::token_id;
use crate::body::Fields;
use crate::defaults::{
    FREQUENCY_PENALTY, MIN_P, PRESENCE_PENALTY, Parameter, REPETITION_PENALTY, TEMPERATURE, TOP_P,
};
use crate::error::Result;

/// Every token is checked against the stop strings, on the thread that writes all streams.
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;
/// llama-server's default for `repeat_last_n`.
const REPEAT_WINDOW: usize = 64;

/// Overwrites the model's own defaults with what `fields` holds. Without a tokenizer `logit_bias` is not
/// read.
pub fn read(tokenizer: Option<&Tokenizer>, fields: &mut Fields, generation: &mut Generation) -> Result<()> {
    refuse_missing_features(fields)?;
    // Of several, the last in this list counts.
    for name in ["max_tokens", "max_completion_tokens", "n_predict"] {
        set(&mut generation.max_tokens, fields.limit(name)?);
    }
    generation.stop_strings = stop_strings(fields, "stop")?;
    generation.ignore_eos = fields.flag("ignore_eos")?;

    let sampling = &mut generation.sampling;
    set(&mut sampling.temperature, real(fields, &TEMPERATURE)?);
    set(&mut sampling.top_k, fields.limit("top_k")?.map(|k| if k == usize::MAX { 0 } else { k }));
    set(&mut sampling.top_p, real(fields, &TOP_P)?);
    set(&mut sampling.min_p, real(fields, &MIN_P)?);
    set(&mut sampling.seed, seed(fields)?);
    set(&mut sampling.logit_bias, tokenizer.map(|tokenizer| logit_bias(tokenizer, fields)).transpose()?);
    read_penalties(fields, sampling)
}

fn set<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}

fn real(fields: &mut Fields, Parameter { name, range, .. }: &Parameter) -> Result<Option<f32>> {
    fields.within(name, *range.start() as f32..=*range.end() as f32)
}

fn read_penalties(fields: &mut Fields, sampling: &mut Sampling) -> Result<()> {
    set(&mut sampling.presence_penalty, real(fields, &PRESENCE_PENALTY)?);
    set(&mut sampling.frequency_penalty, real(fields, &FREQUENCY_PENALTY)?);
    set(&mut sampling.repetition_penalty, real(fields, &REPETITION_PENALTY)?);
    if let Some(penalty) = real(fields, &Parameter { name: "repeat_penalty", ..REPETITION_PENALTY })? {
        sampling.repetition_penalty = penalty;
        sampling.repetition_window.get_or_insert(REPEAT_WINDOW);
    }
    set(
        &mut sampling.repetition_window,
        fields.limit("repeat_last_n")?.map(|n| (n != usize::MAX).then_some(n)),
    );
    Ok(())
}

/// -1 asks for a random seed, as leaving it out does.
fn seed(fields: &mut Fields) -> Result<Option<u64>> {
    let Some(seed) = fields.optional::<Number>("seed")? else { return Ok(None) };
    match (seed.as_i64(), seed.as_u64()) {
        (Some(-1), _) => Ok(None),
        (Some(signed), _) => Ok(Some(signed.cast_unsigned())),
        (_, Some(unsigned)) => Ok(Some(unsigned)),
        _ => Err(fields.invalid("seed", "must be an integer")),
    }
}

pub fn stop_strings(fields: &mut Fields, name: &str) -> Result<Vec<String>> {
    let stops: Vec<String> = match fields.peek(name) {
        Some(Value::String(_)) => vec![fields.required(name)?],
        _ => fields.optional(name)?.unwrap_or_default(),
    };
    if stops.len() > MAX_STOPS || stops.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
        return Err(
            fields.invalid(name, format!("takes at most {MAX_STOPS} strings of {MAX_STOP_BYTES} bytes"))
        );
    }
    Ok(stops)
}

/// OpenAI's map from token id to bias, or llama-server's pairs, whose first half may be text.
fn logit_bias(tokenizer: &Tokenizer, fields: &mut Fields) -> Result<Vec<(u32, f32)>> {
    const FIELD: &str = "logit_bias";
    let entries: Vec<(Value, Value)> = match fields.peek(FIELD) {
        Some(Value::Object(map)) => {
            map.iter().map(|(id, bias)| (id.parse::<u32>().ok().into(), bias.clone())).collect()
        }
        _ => fields.optional(FIELD)?.unwrap_or_default(),
    };
    let (mut biases, permit) = (Vec::new(), fields.permit());
    for (token, bias) in entries {
        let bias = match bias.as_f64() {
            Some(bias @ -100.0..=100.0) => bias as f32,
            None if bias == false => f32::NEG_INFINITY,
            _ => {
                return Err(
                    fields.invalid(FIELD, format!("a bias must be from -100 to 100, or false, not {bias}"))
                );
            }
        };
        let ids = match token {
            Value::String(text) => {
                tokenizer.encode_within(&text, true, &permit).map_err(|error| fields.invalid(FIELD, error))?
            }
            id => vec![
                token_id(&id).ok_or_else(|| fields.invalid(FIELD, "has an entry that is not a token id"))?,
            ],
        };
        biases.extend(ids.into_iter().map(|id| (id, bias)));
    }
    Ok(biases)
}

/// A dialect that supports one of these fields has already taken it out of `fields`.
fn refuse_missing_features(fields: &Fields) -> Result<()> {
    fields.refuse("response_format", &[json!({ "type": "text" })])?;
    fields.refuse("json_schema", &[])?;
    fields.refuse("grammar", &[json!("")])?;
    fields.refuse("lora", &[json!([])])?;
    for name in ["n", "n_cmpl", "best_of", "typical_p"] {
        fields.refuse(name, &[json!(1)])?;
    }
    for name in ["mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range"] {
        fields.refuse(name, &[json!(0)])?;
    }
    fields.refuse("top_n_sigma", &[json!(-1), json!(0)])
}
