//! The Jinja dialect that chat templates are written in.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, State, Value, escape_formatter, filters};

pub fn like_transformers() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", super::tojson::tojson);
    environment
        .add_filter("string", |state: &State, value: &Value| filters::string(state, &printable(value)));
    environment.set_formatter(|output, state, value| escape_formatter(output, state, &printable(value)));
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", strftime_now);
    Ok(environment)
}

/// Spells a float as Python prints it.
fn printable(value: &Value) -> Value {
    let float = (value.is_number() && !value.is_integer()).then(|| f64::try_from(value.clone()).ok());
    float.flatten().map_or_else(|| value.clone(), |number| super::tojson::float(number).into())
}

fn raise_exception(message: String) -> Result<String, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    jiff::fmt::strtime::format(format, &jiff::Zoned::now())
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, format!("strftime_now: {error}")))
}

/// Rewrites what only transformers' Jinja understands. Its `generation` blocks mark text for
/// training, and otherwise just open a scope, as `with` does. It also reads every line end as `\n`.
pub fn plain_jinja(source: &str) -> String {
    let is_padding = |c: char| c.is_whitespace() || c == '-' || c == '+';
    let source = source.replace("\r\n", "\n");
    let tags = source.split("{%").map(|rest| {
        match rest.split_once("%}").map(|(tag, _)| tag.trim_matches(is_padding)) {
            Some("generation" | "endgeneration") => rest.replacen("generation", "with", 1),
            _ => rest.to_owned(),
        }
    });
    tags.collect::<Vec<_>>().join("{%")
}
