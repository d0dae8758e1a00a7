//! OpenAI's `/v1/responses`.

mod input;
mod output;
mod raw_input;
mod request;
pub mod store;
mod tools;

use riffle_chat::{Delta, Ending, Piece, Summary};
use serde_json::{Value, json};

use super::asked::Asked;
use super::{Dialect, Frame, Job, model_name, random_id, timings};
use crate::app::{App, unix_time};
use crate::body::Fields;
use crate::error::{ApiError, Result};
use crate::live::alias;
use input::{INPUT, Input};
use output::Output;
use store::{Store, Stored};
use tools::Origins;

pub struct Responses {
    id: String,
    /// The response, but for its output so far.
    response: Value,
    output: Output,
    /// Where to keep it, and the input to keep with it.
    keep: Option<(Store, String)>,
    events_sent: usize,
}

impl Dialect for Responses {
    const PROMPT: &str = INPUT;

    fn read(app: &App, mut fields: Fields) -> Result<(Self, Job)> {
        request::refuse_missing_features(&fields)?;
        let mut response = request::echo(&fields);
        let Input { messages, items } = input::read(app, &mut fields)?;
        let mut asked = Asked::read(&mut fields, INPUT, messages)?;
        let origins = Origins::read(&mut fields, &mut asked)?;
        request::read_answer_settings(&mut fields, &mut asked)?;

        let mut job = asked.job(app, &mut fields)?;
        job.generation.max_tokens = fields.limit("max_output_tokens")?.unwrap_or(job.generation.max_tokens);

        let seal = request::wants_encrypted_reasoning(&mut fields)?.then(|| app.shared.seal().clone());
        let is_kept = fields.optional("store")?.unwrap_or(true);
        let keep = is_kept.then(|| (app.shared.responses.clone(), Value::from(items).to_string()));
        let key = random_id("");
        let id = format!("resp_{key}");
        let fresh = json!({
            "id": id,
            "object": "response",
            "created_at": unix_time(),
            "model": model_name(app, &mut fields)?,
            "status": "in_progress",
            "error": null,
            "incomplete_details": null,
            "usage": null,
        });
        response = merged(fresh, response);
        Ok((Self { id, response, output: Output::new(key, origins, seal), keep, events_sent: 0 }, job))
    }

    /// The response's own id lets its holder read, continue and delete it, so it is never listed.
    fn id(&self) -> String {
        alias(&self.id)
    }

    fn whole(&mut self, pieces: &[Piece], summary: &Summary) -> Value {
        pieces.iter().for_each(|piece| drop(self.events(&piece.deltas)));
        self.finish(summary);
        self.snapshot()
    }

    fn opening(&mut self) -> Vec<Frame> {
        self.frames(vec![self.event("created"), self.event("in_progress")])
    }

    /// Codex's idle timer ignores comments.
    fn heartbeat(&mut self) -> Vec<Frame> {
        self.frames(vec![self.event("in_progress")])
    }

    fn piece(&mut self, piece: &Piece) -> Vec<Frame> {
        let events = self.events(&piece.deltas);
        self.frames(events)
    }

    fn closing(&mut self, summary: &Summary) -> Vec<Frame> {
        let events = self.finish(summary);
        self.frames(events)
    }

    fn failure(&mut self, error: &ApiError) -> Vec<Frame> {
        self.response["status"] = "failed".into();
        // The API has a fixed list of codes here.
        self.response["error"] =
            json!({ "code": "server_error", "message": error.message, "type": error.code });
        self.frames(vec![self.event("failed")])
    }
}

impl Responses {
    fn events(&mut self, deltas: &[Delta]) -> Vec<Value> {
        deltas.iter().flat_map(|delta| self.output.push(delta)).collect()
    }

    /// Stores the response before the client hears of its end, and so can ask for it.
    fn finish(&mut self, summary: &Summary) -> Vec<Value> {
        let mut events = self.events(&summary.deltas);
        let is_complete = summary.ending != Ending::Length && !self.output.is_in_call();
        events.extend(self.output.close(is_complete));
        let status = if is_complete { "completed" } else { "incomplete" };
        self.response["status"] = status.into();
        self.response["incomplete_details"] =
            (!is_complete).then(|| json!({ "reason": "max_output_tokens" })).into();
        self.response["usage"] = usage(summary);
        self.response["timings"] = timings(&summary.timings);
        if let Some((store, input)) = self.keep.take() {
            store.insert(&self.id, Stored { input, response: self.snapshot().to_string() });
        }
        events.push(self.event(status));
        events
    }

    fn snapshot(&self) -> Value {
        merged(self.response.clone(), json!({ "output": self.output.closed }))
    }

    fn event(&self, stage: &str) -> Value {
        json!({ "type": format!("response.{stage}"), "response": self.snapshot() })
    }

    fn frames(&mut self, events: Vec<Value>) -> Vec<Frame> {
        let number = |mut event: Value| {
            event["sequence_number"] = self.events_sent.into();
            self.events_sent += 1;
            Frame::Named(event)
        };
        events.into_iter().map(number).collect()
    }
}

fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut object, more) {
        fields.extend(more);
    }
    object
}

fn usage(Summary { timings, reasoning_tokens, .. }: &Summary) -> Value {
    json!({
        "input_tokens": timings.prompt_tokens,
        "input_tokens_details": { "cached_tokens": timings.cached_tokens, "cache_write_tokens": 0 },
        "output_tokens": timings.reply_tokens,
        "output_tokens_details": { "reasoning_tokens": reasoning_tokens },
        "total_tokens": timings.prompt_tokens + timings.reply_tokens,
    })
}
