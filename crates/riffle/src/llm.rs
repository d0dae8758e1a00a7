//! A loaded model: text in, a stream of events out.

use std::fmt;
use std::sync::Arc;

use riffle_chat::{Chat, Permit, Prompt};
use riffle_engine::Engine;

use crate::sharing::Baseline;
use crate::{
    Conversation, Error, GenerateOptions, LoadOptions, LoadPlan, Message, Result, Stats, Stream, Tokenizer,
};

/// A loaded model with its running engine.
///
/// Any number of threads may use it at once. The model is freed when it and its streams have been dropped.
pub struct Llm {
    pub(crate) chat: Chat,
    pub(crate) engine: Arc<Engine>,
    pub(crate) info: ModelInfo,
    pub(crate) baseline: Baseline,
}

/// What was loaded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelInfo {
    /// [`LoadOptions::name`], or else the model's id or its file's name.
    pub name: String,
    /// Tokens in a prompt and its reply together.
    pub max_context: usize,
    /// Whether any of the model is on a GPU.
    pub uses_gpu: bool,
    /// The size of the model's own files, without a draft or a projector.
    pub file_bytes: u64,
    /// The most that the process is planned to occupy.
    pub planned_bytes: usize,
    /// The limit that the plan was made within.
    pub memory_limit: usize,
}

impl fmt::Debug for Llm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Llm").field("info", &self.info).finish_non_exhaustive()
    }
}

impl Llm {
    /// Loads a GGUF file, a folder, or `OWNER/REPO[:VARIANT]` from the Hugging Face Hub. This is
    /// [`LoadPlan::new`] followed by [`LoadPlan::load`].
    pub fn load(model: &str, options: &LoadOptions) -> Result<Self> {
        LoadPlan::new(model, options)?.load()
    }

    /// Starts the assistant's reply to `messages`. If the last is the assistant's own, the model continues it.
    pub fn chat(&self, messages: &[Message], options: &GenerateOptions) -> Result<Stream> {
        self.converse(&Conversation::new(messages.to_vec()), options)
    }

    /// Like [`chat`](Self::chat), with the tools, answer format and reasoning effort of a [`Conversation`].
    pub fn converse(&self, conversation: &Conversation, options: &GenerateOptions) -> Result<Stream> {
        self.submit(
            self.chat.prompt_within(conversation, self.info.max_context, &Permit::default())?,
            options,
        )
    }

    /// Continues `text`, with no chat template. Control tokens that are spelled out in it count as such.
    pub fn generate(&self, text: &str, options: &GenerateOptions) -> Result<Stream> {
        self.submit(self.chat.raw_prompt(text, Vec::new(), &Permit::default())?, options)
    }

    fn submit(&self, prompt: Prompt, options: &GenerateOptions) -> Result<Stream> {
        let updates = self.chat.generate(&self.engine, options.apply(self.chat.generation(prompt))?)?;
        Ok(Stream::new(updates, Arc::clone(&self.engine)))
    }

    /// What was loaded.
    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.chat.tokenizer
    }

    /// The engine's counters: requests, tokens and the prefix cache.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Fails once one of the model's files has changed. Requests then fail too, until the model is loaded anew.
    pub fn check_files(&self) -> Result<()> {
        self.engine.files().map_or(Ok(()), |files| files.check()).map_err(Error::Load)
    }

    /// Fails the open requests and frees the model, without waiting for its streams to be dropped. Like dropping the
    /// model, it blocks until the step under way has ended and a persistent cache has been saved.
    pub fn shut_down(&self) {
        self.engine.shut_down();
    }

    /// The layers underneath, for a server that tokenizes and submits requests itself.
    pub fn into_parts(self) -> (Chat, Arc<Engine>) {
        (self.chat, self.engine)
    }
}
