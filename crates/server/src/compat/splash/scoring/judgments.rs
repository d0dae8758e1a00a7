//! `POST /v1/judgments`: one question, with its logits.

use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::Extension;
use axum::Json;
use axum::body::Body;
use serde_json::{Value, json};

use super::prompt::{PROMPT_VERSION, PromptBuilder, ScoringPrompt};
use super::request::ScoringRequest;
use super::{content, softmax};
use crate::body::{Fields, receive_local};
use crate::error::Result;
use crate::generator::LocalGenerator;
use crate::model_handle::ModelHandle;

const OPTIONS: RangeInclusive<usize> = 2..=16;

struct Judgment {
    id: String,
    option_ids: Vec<String>,
    prompt: ScoringPrompt,
    scoring: ScoringRequest,
}

pub async fn judgments(Extension(model): Extension<Arc<ModelHandle>>, body: Body) -> Result<Json<Value>> {
    let Judgment { id, option_ids, prompt, mut scoring } = receive_local(&model, body, read).await?;
    let (labels, sha256) = (prompt.labels.clone(), prompt.sha256.clone());
    let logits = scoring.logits(&model, prompt).await?;
    scoring.log("/v1/judgments");
    Ok(Json(json!({
        "id": id,
        "option_ids": option_ids,
        "probabilities": softmax(&logits),
        "option_logits": logits,
        "input_tokens": scoring.prompt_tokens,
        "answer_token_ids": labels,
        "prompt_sha256": sha256,
        "prompt_version": PROMPT_VERSION,
        "model": { "id": model.id() },
        "readout": "raw logits of the options' letters after the prompt",
        "probability_status": "a softmax over these options only; not calibrated",
        "forward_seconds": scoring.forward.as_secs_f64(),
        "total_seconds": scoring.elapsed().as_secs_f64(),
        "usage": {
            "prompt_tokens": scoring.prompt_tokens,
            "completion_tokens": 0,
            "total_tokens": scoring.prompt_tokens,
            "prompt_tokens_details": { "cached_tokens": scoring.cached_tokens },
        },
    })))
}

fn read(local: &LocalGenerator, mut fields: Fields) -> Result<Judgment> {
    let scoring = ScoringRequest::read(local, &mut fields)?;
    let (id, question) = (text(&mut fields, "id")?, text(&mut fields, "question")?);
    let state =
        content(&mut fields, "state")?.filter(|state| ![json!(""), json!({}), json!([])].contains(state));
    let state = state.ok_or_else(|| fields.invalid("state", "is required, and must not be empty"))?;

    let listed = fields.objects("options")?;
    if !OPTIONS.contains(&listed.len()) {
        let problem = format!("must hold from {} to {} options", OPTIONS.start(), OPTIONS.end());
        return Err(fields.invalid("options", problem));
    }
    let (mut option_ids, mut options) = (Vec::new(), Vec::new());
    for mut option in listed {
        let id: String = option.required("id")?;
        if option_ids.contains(&id) {
            return Err(option.invalid("id", "is the id of an earlier option too"));
        }
        option_ids.push(id);
        options.push(json!({ "description": option.required::<String>("description")? }));
    }
    let builder = PromptBuilder::new(local, state, &mut fields)?;
    let prompt = builder.build(Some(&question.into()), options, "options")?;
    Ok(Judgment { id, option_ids, prompt, scoring })
}

fn text(fields: &mut Fields, name: &str) -> Result<String> {
    Some(fields.required::<String>(name)?)
        .filter(|text| !text.is_empty())
        .ok_or_else(|| fields.invalid(name, "must not be empty"))
}
