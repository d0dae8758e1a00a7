//! The generator for a model that runs in riffle's own engine.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use riffle_chat::{Abilities, Chat, Prompt, Reply, Timings, Update};
use riffle_engine::{Engine, Event, Sampling};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{Deferred, Generator, PreparedRequest, UpdateStream};
use crate::body::Fields;
use crate::dialect::chat_request::ChatRequest;
use crate::error::{ApiError, Result};
use crate::generate::TopLogprobsSpool;

/// A model in riffle's own engine, with its tokenizer and chat template.
pub struct LocalGenerator {
    pub chat: Chat,
    pub engine: Arc<Engine>,
    /// `cpu` or `gpu`.
    pub device: String,
    /// The bytes that the memory plan keeps the process within.
    pub memory_limit: u64,
}

struct LocalStream {
    reply: Reply,
    events: mpsc::UnboundedReceiver<Event>,
}

impl LocalGenerator {
    fn prompt(&self, request: &ChatRequest, context: usize, fields: &Fields) -> Result<Prompt> {
        let prompt = self.chat.prompt_within(&request.conversation, context, &fields.permit());
        prompt.map_err(|error| request.api_error(error))
    }
}

impl Generator for LocalGenerator {
    fn engine_name(&self) -> &'static str {
        "riffle"
    }

    fn abilities(&self) -> Abilities {
        self.chat.abilities()
    }

    fn sampling(&self) -> &Sampling {
        &self.chat.sampling
    }

    fn max_context(&self) -> usize {
        self.engine.max_context()
    }

    fn has_vision(&self) -> bool {
        self.chat.has_vision()
    }

    fn max_running(&self) -> Option<u64> {
        Some(self.engine.max_running() as u64)
    }

    fn request_timeout(&self) -> Option<Duration> {
        self.engine.request_timeout()
    }

    fn as_local(&self) -> Option<&LocalGenerator> {
        Some(self)
    }

    fn prepare(&self, request: &ChatRequest, fields: &Fields) -> Result<PreparedRequest> {
        Ok(self.chat.generation(self.prompt(request, self.max_context(), fields)?).into())
    }

    fn count_tokens(self: Arc<Self>, request: &ChatRequest, fields: &Fields) -> Result<Deferred<usize>> {
        Ok(Box::pin(ready(Ok(self.prompt(request, usize::MAX, fields)?.tokens.len()))))
    }

    fn render(self: Arc<Self>, request: &ChatRequest, fields: &Fields) -> Result<Deferred<Value>> {
        let text = self.chat.render_within(&request.conversation, &fields.permit());
        Ok(Box::pin(ready(Ok(text.map_err(|error| request.api_error(error))?.into()))))
    }

    fn submit(
        self: Arc<Self>,
        request: PreparedRequest,
        prompt_field: &'static str,
        spool: TopLogprobsSpool,
    ) -> Result<Deferred<Box<dyn UpdateStream>>> {
        // Unbounded, since the engine must never wait for a client. The context length bounds it anyway.
        let (sender, events) = mpsc::unbounded_channel();
        let reply = self.chat.start(&self.engine, request.generation, move |mut event| {
            spool.store(&mut event);
            drop(sender.send(event));
        });
        let reply = reply.map_err(|refusal| ApiError::from_refusal(prompt_field, refusal))?;
        let stream: Box<dyn UpdateStream> = Box::new(LocalStream { reply, events });
        Ok(Box::pin(ready(Ok(stream))))
    }

    fn is_running(&self) -> bool {
        self.engine.is_running()
    }

    fn check_ready(&self) -> Result<()> {
        if self.engine.is_restarting() { Err(ApiError::engine_restarting()) } else { Ok(()) }
    }

    fn shut_down(&self) {
        self.engine.shut_down();
    }
}

impl UpdateStream for LocalStream {
    fn next(&mut self) -> BoxFuture<'_, Vec<Update>> {
        Box::pin(async { self.reply.read(self.events.recv().await) })
    }

    fn timings(&self) -> Timings {
        self.reply.timings()
    }
}
