//! `POST /v1/systemone`: several typed questions about one state.

use std::sync::Arc;

use axum::Extension;
use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Map, Value, json};

use super::prompt::{PromptBuilder, ScoringPrompt};
use super::question::Question;
use super::request::ScoringRequest;
use super::{content, softmax};
use crate::body::{Fields, receive_local};
use crate::error::{ApiError, Result};
use crate::generator::LocalGenerator;
use crate::model_handle::ModelHandle;

const MAX_QUESTIONS: usize = 64;
const OVERLOADED: u16 = 529;

struct SystemOneRequest {
    /// Each question with its id. A question with one option needs no prompt.
    questions: Vec<(String, Question, Option<ScoringPrompt>)>,
    scoring: ScoringRequest,
}

/// Entries of a 422's `detail`.
type Details = Vec<Value>;

pub async fn system_one(Extension(model): Extension<Arc<ModelHandle>>, body: Body) -> Response {
    let outcome = match receive_local(&model, body, read).await {
        Ok(Ok(request)) => answer(&model, request).await,
        Ok(Err(details)) => return unprocessable(details),
        Err(error) => Err(error),
    };
    match outcome {
        Ok(answers) => Json(answers).into_response(),
        Err(error) if error.status == StatusCode::BAD_REQUEST => {
            let field = error.json()["error"]["param"].as_str().map(str::to_owned);
            unprocessable(vec![detail(field.as_deref(), &error.message)])
        }
        Err(error) => {
            let mut response = error.into_response();
            if response.status() == StatusCode::SERVICE_UNAVAILABLE {
                *response.status_mut() = StatusCode::from_u16(OVERLOADED).expect("it has three digits");
            }
            response
        }
    }
}

fn read(
    local: &LocalGenerator,
    mut fields: Fields,
) -> Result<std::result::Result<SystemOneRequest, Details>> {
    let scoring = ScoringRequest::read(local, &mut fields)?;
    let state = content(&mut fields, "state")?.ok_or_else(|| fields.invalid("state", "is required"))?;
    let listed: Map<String, Value> = fields.required("questions")?;
    if !(1..=MAX_QUESTIONS).contains(&listed.len()) {
        return Err(fields.invalid("questions", format!("must hold from 1 to {MAX_QUESTIONS} questions")));
    }
    let (mut valid, mut details) = (Vec::new(), Details::new());
    for (id, question) in listed {
        match Question::read(&question) {
            Ok(question) => valid.push((id, question)),
            Err((field, problem)) => {
                details.push(detail(["questions", &id].into_iter().chain(field), &problem))
            }
        }
    }
    if !details.is_empty() {
        return Ok(Err(details));
    }
    let builder = PromptBuilder::new(local, state, &mut fields)?;
    let build = |(id, question): (String, Question)| {
        let options = Some(question.options()).filter(|options| options.len() > 1);
        let prompt =
            options.map(|options| builder.build(question.instructions.as_ref(), options, "questions"));
        Ok::<_, ApiError>((id, question, prompt.transpose()?))
    };
    Ok(Ok(SystemOneRequest { questions: valid.into_iter().map(build).collect::<Result<_>>()?, scoring }))
}

async fn answer(
    model: &ModelHandle,
    SystemOneRequest { questions, mut scoring }: SystemOneRequest,
) -> Result<Value> {
    let mut answers = Map::new();
    for (id, question, prompt) in questions {
        let probabilities = match prompt {
            Some(prompt) => softmax(&scoring.logits(model, prompt).await?),
            None => vec![1.0],
        };
        answers.insert(id, question.answer(&probabilities));
    }
    scoring.log("/v1/systemone");
    let usage = json!({ "input_tokens": scoring.prompt_tokens, "output_tokens": 0 });
    Ok(json!({ "model": model.id(), "answers": answers, "usage": usage }))
}

fn detail<'a>(path: impl IntoIterator<Item = &'a str>, problem: &str) -> Value {
    let place: Vec<_> = ["body"].into_iter().chain(path).collect();
    json!({ "loc": place, "msg": problem, "type": "value_error" })
}

fn unprocessable(details: Details) -> Response {
    (StatusCode::UNPROCESSABLE_ENTITY, Json(json!({ "detail": details }))).into_response()
}
