//! Renders a conversation with the model's own Jinja template, as transformers does.

mod environment;
mod marks;
mod tojson;

use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value, json};

use crate::{Conversation, Message, PromptError, Tokenizer};
pub use marks::Rendered;

const NAME: &str = "chat_template";

pub struct Template {
    environment: Environment<'static>,
    pub source: String,
}

impl Template {
    pub fn compile(source: &str, named_tokens: Vec<(&'static str, String)>) -> Result<Self, PromptError> {
        let broken = |error: minijinja::Error| PromptError::BrokenTemplate(error.to_string());
        let mut environment = environment::like_transformers().map_err(broken)?;
        for (name, text) in named_tokens {
            environment.add_global(name, text);
        }
        environment.add_template_owned(NAME, environment::plain_jinja(source)).map_err(broken)?;
        Ok(Self { environment, source: source.into() })
    }

    pub fn render(
        &self,
        conversation: &Conversation,
        tokenizer: &Tokenizer,
    ) -> Result<Rendered, PromptError> {
        let unfinished = conversation.unfinished();
        let mut messages: Vec<Value> = conversation.messages.iter().map(message_variable).collect();
        let mut variables = Map::from_iter(["tools", "documents"].map(|name| (name.to_owned(), Value::Null)));
        variables.extend(conversation.template_variables.clone());
        messages
            .iter_mut()
            .chain(variables.values_mut())
            .for_each(|value| marks::quote_all(value, tokenizer));
        if unfinished.is_some()
            && let Some(Value::String(content)) = messages.last_mut().map(|last| &mut last["content"])
        {
            marks::mark_end(content);
        }
        variables.insert("messages".into(), messages.into());
        variables.insert("add_generation_prompt".into(), unfinished.is_none().into());

        let template = self.environment.get_template(NAME).map_err(rejected)?;
        let (mut rendered, end) = marks::resolve(&template.render(Serde(&variables)).map_err(rejected)?);
        if let Some(message) = unfinished {
            let Some(end) = end else {
                return Err(PromptError::Rejected(
                    "it drops the assistant turn that is to be continued".into(),
                ));
            };
            // The mark shielded the message's last white space from a template that trims.
            if end.trimmed && !message.text().trim().is_empty() {
                rendered.text.truncate(rendered.text.trim_end().len());
            }
        }
        Ok(rendered)
    }
}

fn message_variable(message: &Message) -> Value {
    let mut variable = json!({ "role": message.role.name(), "content": message.text() });
    if let Some(reasoning) = &message.reasoning {
        variable["reasoning_content"] = reasoning.as_str().into();
    }
    variable
}

fn rejected(error: minijinja::Error) -> PromptError {
    PromptError::Rejected(match error.detail() {
        // What `raise_exception` says is written for the user, and needs no line number.
        Some(detail) if error.kind() == ErrorKind::InvalidOperation => detail.to_owned(),
        _ => error.to_string(),
    })
}
