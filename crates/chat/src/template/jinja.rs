//! One compiled template, held to limits on its work, its values and its output.

use std::error::Error;
use std::io;
use std::iter::successors;

use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::Value;

use super::nesting::{self, Guarded};
use super::{environment, scans};
use crate::PromptError;
use crate::stack::with_stack;

const NAME: &str = "chat_template";
/// Work is counted in the engine's instructions, so that a busy machine refuses nothing. Building 64 bytes
/// of a string is a step too, so this also bounds memory. The allowance grows with the conversation.
const STEPS_TO_START: u64 = 600_000;
const STEPS_A_VALUE: u64 = 200;
/// Ten times the conversation's share again, up to this, for templates that compare every two messages.
const MOST_EXTRA_STEPS: u64 = 1_400_000;
const MAX_STEPS: u64 = 50_000_000;
/// Twice what the tokenizer takes, so that a conversation which is just too long is told that.
pub const MAX_OUTPUT_BYTES: usize = 16 << 20;

pub struct Jinja {
    environment: Environment<'static>,
    stack_bytes: usize,
}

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
        let Guarded { source, stack_bytes } =
            nesting::guard(&scans::shortened(&environment::plain_jinja(source))).map_err(broken)?;
        with_stack(stack_bytes, || environment.add_template_owned(NAME, source))
            .ok_or_else(crashed)?
            .map_err(broken)?;
        Ok(Self { environment, stack_bytes })
    }

    /// `variables` is an object.
    pub fn render(&self, variables: &Value) -> Result<String, PromptError> {
        with_stack(self.stack_bytes, || self.render_here(variables)).ok_or_else(crashed)?
    }

    fn render_here(&self, variables: &Value) -> Result<String, PromptError> {
        let share = steps_for(variables);
        let steps = (STEPS_TO_START + share + (10 * share).min(MOST_EXTRA_STEPS)).min(MAX_STEPS);
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(steps));
        let mut output = Bounded(Vec::new());
        let template = environment.get_template(NAME).map_err(rejected)?;
        let Err(error) = template.render_captured_to(Serde(variables), &mut output) else {
            return String::from_utf8(output.0).map_err(|error| PromptError::Internal(error.to_string()));
        };
        let mut causes = successors(Some(&error), |&error| error.source()?.downcast_ref());
        let limit = causes.find_map(|error| match error.kind() {
            ErrorKind::OutOfFuel => Some(format!("it takes more than the limit of {steps} steps")),
            ErrorKind::WriteFailure => {
                Some(format!("it writes more than the limit of {MAX_OUTPUT_BYTES} bytes"))
            }
            _ => None,
        });
        Err(limit.map_or_else(|| rejected(error), PromptError::Rejected))
    }
}

fn crashed() -> PromptError {
    PromptError::Internal("the template engine failed; the log says where".into())
}

fn steps_for(value: &Value) -> u64 {
    let inner = match value {
        Value::String(text) => text.len() as u64,
        Value::Array(items) => items.iter().map(steps_for).sum(),
        Value::Object(fields) => fields.values().map(steps_for).sum(),
        _ => 0,
    };
    STEPS_A_VALUE + inner
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn rejected(error: minijinja::Error) -> PromptError {
    PromptError::Rejected(match error.detail() {
        // What `raise_exception` says is written for the user, and needs no line number.
        Some(detail) if error.kind() == ErrorKind::InvalidOperation => detail.to_owned(),
        _ => error.to_string(),
    })
}
