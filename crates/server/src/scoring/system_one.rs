//! `POST /v1/systemone`: several typed questions about one state.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Map, Value, json};

use super::ballot::{Ballot, Printer};
use super::poll::Poll;
use super::question::Question;
use super::{content, softmax};
use crate::app::{App, Served};
use crate::body::{Fields, receive};
use crate::error::{ApiError, Result};

const MAX_QUESTIONS: usize = 64;
const OVERLOADED: u16 = 529;

struct Survey {
    /// Each one's id. A question with one option needs no ballot.
    questions: Vec<(String, Question, Option<Ballot>)>,
    poll: Poll,
}

/// Entries of a 422's `detail`.
type Details = Vec<Value>;

pub async fn system_one(State(app): State<Arc<App>>, body: Body) -> Response {
    let outcome = match receive(&app, body, read).await {
        Ok(Ok(survey)) => answer(&app, survey).await,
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

fn read(served: &Served, mut fields: Fields) -> Result<std::result::Result<Survey, Details>> {
    let poll = Poll::read(served, &mut fields)?;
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
    let printer = Printer::new(served, state, &mut fields)?;
    let print = |(id, question): (String, Question)| {
        let options = Some(question.options()).filter(|options| options.len() > 1);
        let ballot =
            options.map(|options| printer.ballot(question.instructions.as_ref(), options, "questions"));
        Ok::<_, ApiError>((id, question, ballot.transpose()?))
    };
    Ok(Ok(Survey { questions: valid.into_iter().map(print).collect::<Result<_>>()?, poll }))
}

async fn answer(app: &App, Survey { questions, mut poll }: Survey) -> Result<Value> {
    let mut answers = Map::new();
    for (id, question, ballot) in questions {
        let probabilities = match ballot {
            Some(ballot) => softmax(&poll.logits(app, ballot).await?),
            None => vec![1.0],
        };
        answers.insert(id, question.answer(&probabilities));
    }
    poll.log("/v1/systemone");
    let usage = json!({ "input_tokens": poll.prompt_tokens, "output_tokens": 0 });
    Ok(json!({ "model": app.name(), "answers": answers, "usage": usage }))
}

fn detail<'a>(path: impl IntoIterator<Item = &'a str>, problem: &str) -> Value {
    let place: Vec<_> = ["body"].into_iter().chain(path).collect();
    json!({ "loc": place, "msg": problem, "type": "value_error" })
}

fn unprocessable(details: Details) -> Response {
    (StatusCode::UNPROCESSABLE_ENTITY, Json(json!({ "detail": details }))).into_response()
}
