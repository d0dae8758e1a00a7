//! One compiled template.

use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::Value;

use super::environment;
use crate::PromptError;

const NAME: &str = "chat_template";

pub struct Jinja(Environment<'static>);

impl Jinja {
    pub fn compile(source: &str, named_tokens: &[(&'static str, String)]) -> Result<Self, PromptError> {
        let broken = |error: minijinja::Error| PromptError::BrokenTemplate(error.to_string());
        let mut environment = environment::like_transformers().map_err(broken)?;
        for (name, text) in named_tokens {
            environment.add_global(*name, text.clone());
        }
        for name in ["tools", "documents"] {
            environment.add_global(name, ());
        }
        environment.add_global("add_generation_prompt", true);
        environment.add_template_owned(NAME, environment::plain_jinja(source)).map_err(broken)?;
        Ok(Self(environment))
    }

    /// `variables` is an object.
    pub fn render(&self, variables: &Value) -> Result<String, PromptError> {
        self.0.get_template(NAME).and_then(|template| template.render(Serde(variables))).map_err(rejected)
    }
}

fn rejected(error: minijinja::Error) -> PromptError {
    PromptError::Rejected(match error.detail() {
        // What `raise_exception` says is written for the user, and needs no line number.
        Some(detail) if error.kind() == ErrorKind::InvalidOperation => detail.to_owned(),
        _ => error.to_string(),
    })
}
