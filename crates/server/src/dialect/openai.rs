//! The envelope that Chat Completions and Completions have in common.

use riffle_chat::Summary;
use serde_json::{Value, json};

use super::{Frame, model_name, random_id};
use crate::body::Fields;
use crate::compat::llama_server::timings;
use crate::error::Result;
use crate::model_handle::ModelHandle;
use crate::state::unix_time;

/// The id's prefix, and the `object` of a non-streaming response and of a chunk.
pub struct Names {
    pub id: &'static str,
    pub full_response: &'static str,
    pub chunk: &'static str,
}

pub struct Envelope {
    names: Names,
    pub id: String,
    created: u64,
    model: String,
    pub include_usage: bool,
}

impl Envelope {
    pub fn read(names: Names, model: &ModelHandle, fields: &mut Fields) -> Result<Self> {
        Ok(Self {
            id: random_id(names.id),
            names,
            created: unix_time(),
            model: model_name(model, fields)?,
            include_usage: fields.object("stream_options")?.flag("include_usage")?,
        })
    }

    pub fn full_response(&self, choice: Value, reason: &str, summary: &Summary) -> Value {
        let mut full_response = self.last(self.names.full_response, choice, reason, summary);
        full_response["usage"] = usage(summary);
        full_response
    }

    pub fn chunk(&self, choice: Value) -> Frame {
        self.frame(self.around(self.names.chunk, vec![numbered(choice, None)]))
    }

    pub fn closing(&self, choice: Value, reason: &str, summary: &Summary) -> Vec<Frame> {
        let mut frames = vec![self.frame(self.last(self.names.chunk, choice, reason, summary))];
        if self.include_usage {
            let mut chunk = self.around(self.names.chunk, Vec::new());
            chunk["usage"] = usage(summary);
            frames.push(Frame::Json(chunk));
        }
        frames.push(Frame::Done);
        frames
    }

    /// When usage is asked for, the chunks before it carry a null in its place.
    fn frame(&self, mut chunk: Value) -> Frame {
        if self.include_usage {
            chunk["usage"] = Value::Null;
        }
        Frame::Json(chunk)
    }

    fn last(&self, object: &str, choice: Value, reason: &str, summary: &Summary) -> Value {
        let mut last = self.around(object, vec![numbered(choice, Some(reason))]);
        last["timings"] = timings(&summary.timings);
        last
    }

    fn around(&self, object: &str, choices: Vec<Value>) -> Value {
        json!({ "id": self.id, "object": object, "created": self.created, "model": self.model, "choices": choices })
    }
}

fn numbered(mut choice: Value, finish_reason: Option<&str>) -> Value {
    choice["index"] = 0.into();
    choice["finish_reason"] = finish_reason.into();
    choice
}

pub fn usage(Summary { timings, reasoning_tokens, .. }: &Summary) -> Value {
    let mut details = json!({ "reasoning_tokens": reasoning_tokens });
    if timings.prediction_tokens > 0 {
        let accepted = timings.accepted_prediction_tokens;
        details["accepted_prediction_tokens"] = accepted.into();
        details["rejected_prediction_tokens"] = (timings.prediction_tokens - accepted).into();
    }
    json!({
        "prompt_tokens": timings.prompt_tokens,
        "completion_tokens": timings.reply_tokens,
        "total_tokens": timings.prompt_tokens + timings.reply_tokens,
        "prompt_tokens_details": { "cached_tokens": timings.cached_tokens },
        "completion_tokens_details": details,
    })
}
