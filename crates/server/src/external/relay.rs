//! A request that an engine is working on, and the other calls that riffle makes for a client.

use std::time::Duration;

use axum::http::StatusCode;
use riffle_chat::{Generation, Timings, Update};
use riffle_engine::{Failure, Refusal};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::chunks::Chunks;
use super::client::{Answer, MOST_BYTES};
use super::{External, Kind};
use crate::error::{ApiError, Result};

const NO_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Dropping it cancels the request.
pub struct Relay {
    kind: Kind,
    answer: Answer,
    deadline: Instant,
    unread: Vec<u8>,
    chunks: Chunks,
}

impl External {
    /// `field` holds the prompt.
    pub(crate) async fn relay(&self, mut body: Value, generation: Generation, field: &str) -> Result<Relay> {
        // llama-server counts in 32 bits, and the context ends a longer reply anyway.
        body["max_tokens"] = generation.max_tokens.min(self.facts.context).into();
        body["stream_options"] = json!({ "include_usage": true });
        for switch in ["stream", "return_progress", "timings_per_token"] {
            body[switch] = true.into();
        }
        let deadline = Instant::now() + generation.timeout.unwrap_or(NO_TIMEOUT);
        let answer = timeout_at(deadline, self.accepted("/v1/chat/completions", &body, field)).await;
        let answer = answer.map_err(|_| Failure::TimedOut)??;
        Ok(Relay {
            kind: self.kind,
            answer,
            deadline,
            unread: Vec::new(),
            chunks: Chunks::new(generation.stop_strings),
        })
    }

    /// The text of the prompt.
    pub(crate) async fn render(&self, body: &Value) -> Result<Value> {
        self.look_up("/apply-template", body, "prompt").await
    }

    /// An image counts as its marker alone.
    pub(crate) async fn count(&self, body: &Value) -> Result<usize> {
        let prompt = json!({ "content": self.render(body).await? });
        Ok(self.look_up("/tokenize", &prompt, "tokens").await?.as_array().map_or(0, Vec::len))
    }

    async fn look_up(&self, route: &str, body: &Value, key: &str) -> Result<Value> {
        let reply = self.accepted(route, body, "messages").await?.json().await.unwrap_or_default();
        let missing = || Failure::Engine(format!("{} gave no {key}", self.kind.name())).into();
        reply.get(key).cloned().ok_or_else(missing)
    }

    async fn accepted(&self, route: &str, body: &Value, field: &str) -> Result<Answer> {
        let answer = self.post(route, body.to_string().into()).await?;
        let status = answer.status;
        if status.is_success() {
            return Ok(answer);
        }
        let reply = answer.json().await.unwrap_or_default();
        Err(self.translate(status, &reply["error"], field))
    }

    fn translate(&self, status: StatusCode, error: &Value, field: &str) -> ApiError {
        let words = error["message"].as_str().map_or(status.to_string(), str::to_owned);
        let (message, context) = (format!("{}: {words}", self.kind.name()), self.facts.context);
        if error["type"] == "exceed_context_size_error" || error["code"] == "context_length_exceeded" {
            // Agents compact on riffle's own words for this. Both engines' messages have the two lengths.
            let numbers = words.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
            let tokens = numbers.fold(context, usize::max);
            return ApiError::from_refusal(field, Refusal::PromptTooLong { tokens, context });
        }
        match status.as_u16() {
            400 | 413 | 422 => ApiError::new(StatusCode::BAD_REQUEST, "invalid_value", message),
            429 | 503 => ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "frontend_overloaded", message),
            _ => Failure::Engine(message).into(),
        }
    }
}

impl Relay {
    pub fn timings(&self) -> Timings {
        self.chunks.timings
    }

    /// Nothing is lost if the wait is abandoned.
    pub async fn next(&mut self) -> Vec<Update> {
        let fail =
            |kind: Kind, why: &str| vec![Update::Failed(Failure::Engine(format!("{} {why}", kind.name())))];
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=searched + end).collect();
                searched = 0;
                let Some(data) = line.strip_prefix(b"data:").map(<[u8]>::trim_ascii) else { continue };
                return self.chunks.read(data).unwrap_or_else(|why| fail(self.kind, &why));
            }
            searched = self.unread.len();
            match timeout_at(self.deadline, self.answer.bytes()).await {
                Ok(Some(_)) if searched > MOST_BYTES => return fail(self.kind, "sent a line with no end"),
                Ok(Some(bytes)) => self.unread.extend_from_slice(&bytes),
                Ok(None) => return fail(self.kind, "stopped before the reply ended"),
                Err(_) => return vec![Update::Failed(Failure::TimedOut)],
            }
        }
    }
}
