//! OpenAI's `/v1/chat/completions`, and `/apply-template`, which takes the same body.

mod request;

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use riffle_chat::{Answer, Delta, Ending, Piece, Summary, Timings, Tokenizer, ToolCall};
use serde_json::{Value, json};

use super::logprobs::Listing;
use super::openai::{Envelope, Names, usage};
use super::{Dialect, Frame, Job, all_deltas, logprobs};
use crate::app::App;
use crate::body::{Fields, receive_for};
use crate::error::Result;

const NAMES: Names = Names { id: "chatcmpl-", whole: "chat.completion", chunk: "chat.completion.chunk" };

pub struct ChatCompletions {
    envelope: Envelope,
    /// `None` unless log-probabilities were asked for.
    tokenizer: Option<Arc<Tokenizer>>,
    is_in_call: bool,
}

pub async fn apply_template(State(app): State<Arc<App>>, body: Body) -> Result<Json<Value>> {
    let mut prompt =
        receive_for(&app, body, |app, mut fields| request::read(app, &mut fields)?.render(app, &fields))
            .await?;
    if let Some(engine) = app.external() {
        prompt = engine.render(&prompt).await?;
    }
    Ok(Json(json!({ "prompt": prompt })))
}

impl Dialect for ChatCompletions {
    const PROMPT: &str = request::MESSAGES;

    fn read(app: &App, mut fields: Fields) -> Result<(Self, Job)> {
        let envelope = Envelope::read(NAMES, app, &mut fields)?;
        let wants_logprobs = fields.flag("logprobs")?;
        let alternatives = fields.within("top_logprobs", 0..=logprobs::MAX_ALTERNATIVES)?.unwrap_or(0);
        if alternatives > 0 && !wants_logprobs {
            return Err(fields.invalid("top_logprobs", "needs logprobs to be true"));
        }
        if let Some(engine) = app.external().filter(|_| wants_logprobs) {
            engine.check("logprobs", "logprobs")?;
        }
        let tokenizer = if wants_logprobs { Some(Arc::clone(&app.served()?.chat.tokenizer)) } else { None };
        let mut job = request::read(app, &mut fields)?.job(app, &mut fields)?;
        job.generation.logprobs = wants_logprobs.then_some(alternatives);
        Ok((Self { envelope, tokenizer, is_in_call: false }, job))
    }

    fn id(&self) -> String {
        self.envelope.id.clone()
    }

    fn whole(&mut self, pieces: &[Piece], summary: &Summary) -> Value {
        let answer: Answer = all_deltas(pieces, summary).collect();
        let calls: Vec<Value> = answer.calls.iter().chain(&answer.cut_call).map(call).collect();
        let content = Some(answer.content).filter(|content| !content.is_empty() || calls.is_empty());
        let mut message = json!({ "role": "assistant", "content": content, "refusal": null });
        if !answer.reasoning.is_empty() {
            message["reasoning_content"] = answer.reasoning.into();
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        let choice = json!({ "message": message, "logprobs": self.logprobs(&[]) });
        self.envelope.whole(choice, finish_reason(summary, answer.cut_call.is_some()), summary)
    }

    fn listing(&self) -> Option<Listing> {
        Some(Listing {
            pointer: "/choices/0/logprobs/content",
            tokenizer: self.tokenizer.clone()?,
            write: |tokenizer, piece| logprobs::of_content(tokenizer, piece).map(|position| json!(position)),
        })
    }

    fn opening(&mut self) -> Vec<Frame> {
        vec![self.envelope.chunk(choice(json!({ "role": "assistant", "content": "" })))]
    }

    fn heartbeat(&mut self) -> Vec<Frame> {
        vec![self.envelope.chunk(choice(json!({})))]
    }

    fn piece(&mut self, piece: &Piece) -> Vec<Frame> {
        let mut choices = self.choices(&piece.deltas);
        if self.tokenizer.is_some() && !piece.is_stop_token {
            if choices.is_empty() {
                choices.push(choice(json!({ "content": "" })));
            }
            choices[0]["logprobs"] = self.logprobs(std::slice::from_ref(piece)).into();
        }
        choices.into_iter().map(|choice| self.envelope.chunk(choice)).collect()
    }

    fn closing(&mut self, summary: &Summary) -> Vec<Frame> {
        let held = self.choices(&summary.deltas).into_iter().map(|choice| self.envelope.chunk(choice));
        let reason = finish_reason(summary, self.is_in_call);
        held.chain(self.envelope.closing(choice(json!({})), reason, summary)).collect()
    }

    fn speed(&mut self, timings: &Timings) -> Option<Frame> {
        let Frame::Json(mut chunk) = self.envelope.chunk(choice(json!({}))) else { return None };
        chunk["mtplx_progress"] =
            json!({ "completion_tokens": timings.reply_tokens, "decode_tok_s": timings.decode_rate() });
        Some(Frame::Json(chunk))
    }

    /// The finish chunk has the usage unless a chunk of its own follows: some clients add them up.
    fn closing_with_stats(&mut self, summary: &Summary, stats: Value) -> Vec<Frame> {
        let mut frames = self.closing(summary);
        let finish = frames.iter_mut().find_map(|frame| match frame {
            Frame::Json(chunk) if chunk.get("timings").is_some() => Some(chunk),
            _ => None,
        });
        if let Some(chunk) = finish {
            chunk["mtplx_stats"] = stats;
            if !self.envelope.include_usage {
                chunk["usage"] = usage(summary);
            }
        }
        frames
    }
}

impl ChatCompletions {
    fn choices(&mut self, deltas: &[Delta]) -> Vec<Value> {
        deltas.iter().filter_map(|delta| self.delta(delta)).map(choice).collect()
    }

    fn delta(&mut self, delta: &Delta) -> Option<Value> {
        self.is_in_call = matches!(delta, Delta::CallStart { .. } | Delta::CallArguments { .. });
        Some(match delta {
            Delta::Reasoning(text) => json!({ "reasoning_content": text }),
            Delta::Content(text) => json!({ "content": text }),
            Delta::CallStart { index, id, name } => {
                let function = json!({ "name": name, "arguments": "" });
                json!({ "tool_calls": [{ "index": index, "id": id, "type": "function", "function": function }] })
            }
            Delta::CallArguments { index, json } => {
                json!({ "tool_calls": [{ "index": index, "function": { "arguments": json } }] })
            }
            Delta::CallEnd { .. } => return None,
        })
    }

    fn logprobs(&self, pieces: &[Piece]) -> Option<Value> {
        let tokenizer = self.tokenizer.as_ref()?;
        let content: Vec<_> =
            pieces.iter().filter_map(|piece| logprobs::of_content(tokenizer, piece)).collect();
        Some(json!({ "content": content, "refusal": null }))
    }
}

fn choice(delta: Value) -> Value {
    json!({ "delta": delta, "logprobs": null })
}

pub fn call(ToolCall { id, name, arguments }: &ToolCall) -> Value {
    json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
}

/// Whatever cut a call short, `length` is the one reason that tells a client not to run it.
fn finish_reason(summary: &Summary, has_cut_call: bool) -> &'static str {
    if has_cut_call || summary.ending == Ending::Length {
        "length"
    } else if summary.ended_on_calls {
        "tool_calls"
    } else {
        "stop"
    }
}
