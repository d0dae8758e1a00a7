//! `POST /v1/judgments`: one question, with its logits.

use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use serde_json::{Value, json};

use super::ballot::{Ballot, PROMPT_VERSION, Printer};
use super::poll::Poll;
use super::{content, softmax};
use crate::app::{App, Served};
use crate::body::{Fields, receive};
use crate::error::Result;

const OPTIONS: RangeInclusive<usize> = 2..=16;

struct Judgment {
    id: String,
    option_ids: Vec<String>,
    ballot: Ballot,
    poll: Poll,
}

pub async fn judgments(State(app): State<Arc<App>>, body: Body) -> Result<Json<Value>> {
    let Judgment { id, option_ids, ballot, mut poll } = receive(&app, body, read).await?;
    let (labels, sha256) = (ballot.labels.clone(), ballot.sha256.clone());
    let logits = poll.logits(&app, ballot).await?;
    poll.log("/v1/judgments");
    Ok(Json(json!({
        "id": id,
        "option_ids": option_ids,
        "probabilities": softmax(&logits),
        "option_logits": logits,
        "input_tokens": poll.prompt_tokens,
        "answer_token_ids": labels,
        "prompt_sha256": sha256,
        "prompt_version": PROMPT_VERSION,
        "model": { "id": app.name() },
        "readout": "raw logits of the options' letters after the prompt",
        "probability_status": "a softmax over these options only; not calibrated",
        "forward_seconds": poll.forward.as_secs_f64(),
        "total_seconds": poll.elapsed().as_secs_f64(),
        "usage": {
            "prompt_tokens": poll.prompt_tokens,
            "completion_tokens": 0,
            "total_tokens": poll.prompt_tokens,
            "prompt_tokens_details": { "cached_tokens": poll.cached_tokens },
        },
    })))
}

fn read(served: &Served, mut fields: Fields) -> Result<Judgment> {
    let poll = Poll::read(served, &mut fields)?;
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
    let printer = Printer::new(served, state, &mut fields)?;
    let ballot = printer.ballot(Some(&question.into()), options, "options")?;
    Ok(Judgment { id, option_ids, ballot, poll })
}

fn text(fields: &mut Fields, name: &str) -> Result<String> {
    Some(fields.required::<String>(name)?)
        .filter(|text| !text.is_empty())
        .ok_or_else(|| fields.invalid(name, "must not be empty"))
}
