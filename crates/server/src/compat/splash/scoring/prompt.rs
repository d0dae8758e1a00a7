//! Turns a question about a state into a prompt whose next token is the answer.

use riffle_chat::{Conversation, Effort, Message, Permit, Prompt, PromptError, Role, Start, Tokenizer};
use riffle_engine::Refusal;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::body::Fields;
use crate::dialect::scheduling;
use crate::error::{ApiError, Result};
use crate::generator::LocalGenerator;

/// Changes whenever the prompt's wording does, since scores change with it.
pub const PROMPT_VERSION: &str = "riffle-options-v1";
const INSTRUCTION: &str = "The user sends a state, a question about it and some options. \
    Pick the option that fits best, and reply with its letter code alone.";

pub struct ScoringPrompt {
    pub prompt: Prompt,
    /// A token for each option.
    pub labels: Vec<u32>,
    pub sha256: String,
}

/// Writes the prompts about one state.
pub struct PromptBuilder<'a> {
    local: &'a LocalGenerator,
    state: Value,
    cache_salt: Vec<u8>,
    permit: Permit,
    letters: Vec<u32>,
    /// The tokens that every question about the state starts with.
    prefix: Vec<u32>,
}

impl<'a> PromptBuilder<'a> {
    pub fn new(local: &'a LocalGenerator, state: Value, fields: &mut Fields) -> Result<Self> {
        let (cache_salt, permit) = (scheduling::cache_salt(fields)?, fields.permit());
        let letters = letters(&local.chat.tokenizer);
        let mut builder = Self { local, state, cache_salt, permit, letters, prefix: Vec::new() };
        // This stub differs from any real prompt at the key "", so their common prefix ends with the state.
        let stub = builder.conversation(json!({ "": "" }));
        builder.prefix = local
            .chat
            .prompt_within(&stub, local.engine.max_context(), &builder.permit)
            .map_err(refuse)?
            .tokens;
        Ok(builder)
    }

    /// Each option is an object. `field` is to blame if there are too many.
    pub fn build(&self, question: Option<&Value>, options: Vec<Value>, field: &str) -> Result<ScoringPrompt> {
        let (chat, context) = (&self.local.chat, self.local.engine.max_context());
        let labels = self.letters.get(..options.len()).ok_or_else(|| {
            ApiError::invalid(
                field,
                format!("this model can tell at most {} options apart", self.letters.len()),
            )
        })?;
        let lettered = |(&label, option): (&u32, Value)| {
            join(json!({ "letter": chat.tokenizer.decode(&[label]) }), option)
        };
        let options: Vec<_> = labels.iter().zip(options).map(lettered).collect();
        let question = question.map_or(json!({}), |question| json!({ "question": question }));
        let conversation = self.conversation(join(question, json!({ "options": options })));

        let mut text = chat.render_within(&conversation, &self.permit).map_err(refuse)?;
        let mut prompt = chat.prompt_within(&conversation, context, &self.permit).map_err(refuse)?;
        // The server or the template may insist on thinking.
        let open = prompt.markup.take().filter(|markup| markup.start == Start::Thinking);
        if let Some(tags) = open.and_then(|markup| markup.thinking) {
            let closing = format!("\n{}\n\n", tags.close);
            prompt.tokens.extend(chat.tokenizer.encode(&closing).map_err(refuse)?);
            text += &closing;
        }
        if prompt.tokens.len() >= context {
            let refusal = Refusal::PromptTooLong { tokens: prompt.tokens.len(), context };
            return Err(ApiError::from_refusal("state", refusal));
        }
        prompt.cache_breakpoints =
            vec![prompt.tokens.iter().zip(&self.prefix).take_while(|(a, b)| a == b).count()];
        Ok(ScoringPrompt { prompt, labels: labels.into(), sha256: format!("{:x}", Sha256::digest(text)) })
    }

    fn conversation(&self, rest: Value) -> Conversation {
        let payload = join(json!({ "state": self.state }), rest).to_string();
        let messages = vec![Message::new(Role::System, INSTRUCTION), Message::new(Role::User, payload)];
        Conversation {
            effort: Some(Effort::None),
            template_variables: Map::from_iter([("enable_thinking".into(), false.into())]),
            cache_salt: self.cache_salt.clone(),
            ..Conversation::new(messages)
        }
    }
}

fn refuse(error: PromptError) -> ApiError {
    ApiError::from_prompt("state", error)
}

fn join(mut first: Value, second: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut first, second) {
        fields.extend(more);
    }
    first
}

/// The tokens that spell A to Z, then AA, AB and so on.
fn letters(tokenizer: &Tokenizer) -> Vec<u32> {
    let is_code = |&id: &u32| {
        let bytes = tokenizer.bytes(id);
        (1..=3).contains(&bytes.len())
            && bytes.iter().all(u8::is_ascii_uppercase)
            && !tokenizer.is_control(id)
    };
    // Of two tokens with one spelling, the earlier is a byte fallback, which a model does not use for
    // letters.
    let mut letters: Vec<u32> = (0..tokenizer.vocabulary() as u32).rev().filter(is_code).collect();
    letters.sort_by_key(|&id| (tokenizer.bytes(id).len(), tokenizer.bytes(id)));
    letters.dedup_by_key(|id| tokenizer.bytes(*id));
    letters
}
