//! Reads a JSON body field by field, so that every error can name its field.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use crate::app::{App, Served};
use crate::error::{ApiError, Result};
use crate::hosted::Shared;

/// Enough to reach `tools[0].function.parameters` in a body that is nested past the parser's limit.
const LONGEST_PATH: usize = 4;

/// For a route that works on the model's tokens.
pub async fn receive<T: Send + 'static>(
    app: &Arc<App>,
    body: Body,
    read: impl FnOnce(&Served, Fields) -> Result<T> + Send + 'static,
) -> Result<T> {
    receive_for(app, body, |app, fields| read(app.served()?, fields)).await
}

pub async fn receive_for<T: Send + 'static>(
    app: &Arc<App>,
    body: Body,
    read: impl FnOnce(&App, Fields) -> Result<T> + Send + 'static,
) -> Result<T> {
    let model = Arc::clone(app);
    receive_object(&app.shared, body, move |object| read(&model, Fields::new(String::new(), object))).await
}

/// Receives a body, whatever its content type, and hands it to `read` on a worker thread: parsing
/// and tokenizing a long prompt would stall every stream.
pub async fn receive_object<T: Send + 'static>(
    shared: &Shared,
    body: Body,
    read: impl FnOnce(Map<String, Value>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let bytes = collect(body, shared.settings.max_request_bytes).await?;
    tokio::task::spawn_blocking(move || read(parse(&bytes)?)).await.map_err(ApiError::internal)?
}

async fn collect(body: Body, limit: usize) -> Result<Vec<u8>> {
    let too_large = || {
        let message =
            format!("the body is over {limit} bytes: start the server with a larger --max-request-size");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk.map_err(|error| unreadable(format!("broke off: {error}")))?);
        if bytes.len() > limit {
            return Err(too_large());
        }
    }
    Ok(bytes)
}

fn parse(bytes: &[u8]) -> Result<Map<String, Value>> {
    serde_json::from_slice(bytes).map_err(|error| match place_of_fault(bytes) {
        Some(field) => unreadable(format!("is not a JSON object: in {field}: {error}")).at(&field),
        None => unreadable(format!("is not a JSON object: {error}")),
    })
}

/// Parses again, since keeping track of the path would slow down every sound body.
fn place_of_fault(bytes: &[u8]) -> Option<String> {
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let error = serde_path_to_error::deserialize::<_, Map<String, Value>>(&mut parser).err()?;
    let mut path = String::new();
    for segment in error.path().iter().take(LONGEST_PATH) {
        match segment {
            Segment::Seq { index } => path += &format!("[{index}]"),
            Segment::Map { key } => path += &format!(".{key}"),
            _ => break,
        }
    }
    path.strip_prefix('.').map(str::to_owned)
}

fn unreadable(problem: String) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, "invalid_json", format!("the body {problem}"))
}

/// A JSON object. `null` means absent, and fields that nobody takes are ignored.
pub struct Fields {
    /// The path to this object, ending in a dot unless it is the body.
    prefix: String,
    map: Map<String, Value>,
}

impl Fields {
    fn new(prefix: String, mut map: Map<String, Value>) -> Self {
        map.retain(|_, value| !value.is_null());
        Self { prefix, map }
    }

    /// A body of one field.
    pub fn with(name: &str, value: Value) -> Self {
        Self::new(String::new(), Map::from_iter([(name.to_owned(), value)]))
    }

    /// Takes the field `name` as the only field, `inner`, of an object.
    pub fn wrap(&mut self, name: &str, inner: &str) -> Self {
        Self { prefix: self.path(name) + ".", ..Self::with(inner, self.map.remove(name).unwrap_or_default()) }
    }

    /// Gives the field a value if it has none.
    pub fn fill(&mut self, name: &str, value: Value) {
        self.map.entry(name).or_insert(value);
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn invalid(&self, name: &str, problem: impl Display) -> ApiError {
        ApiError::invalid(&self.path(name), problem)
    }

    pub fn peek(&self, name: &str) -> Option<&Value> {
        self.map.get(name)
    }

    pub fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let parsed = self.map.remove(name).map(serde_path_to_error::deserialize).transpose();
        parsed.map_err(|error| {
            let path = match error.path().to_string() {
                whole if whole == "." => name.to_owned(),
                item if item.starts_with('[') => format!("{name}{item}"),
                field => format!("{name}.{field}"),
            };
            self.invalid(&path, error.inner())
        })
    }

    pub fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| self.invalid(name, "is required"))
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.optional(name)?.unwrap_or(false))
    }

    pub fn within<T>(&mut self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: DeserializeOwned + PartialOrd + Display,
    {
        match self.optional(name)? {
            Some(value) if !range.contains(&value) => {
                Err(self
                    .invalid(name, format!("must be from {} to {}, not {value}", range.start(), range.end())))
            }
            value => Ok(value),
        }
    }

    /// A count for which -1 means no limit, given as `usize::MAX`.
    pub fn limit(&mut self, name: &str) -> Result<Option<usize>> {
        match self.optional::<i64>(name)? {
            Some(..-1) => Err(self.invalid(name, "must be a count, or -1 for no limit")),
            count => Ok(count.map(|count| usize::try_from(count).unwrap_or(usize::MAX))),
        }
    }

    /// An absent object has no fields.
    pub fn object(&mut self, name: &str) -> Result<Fields> {
        Ok(Self::new(self.path(name) + ".", self.optional(name)?.unwrap_or_default()))
    }

    pub fn objects(&mut self, name: &str) -> Result<Vec<Fields>> {
        let maps: Vec<Map<String, Value>> = self.required(name)?;
        Ok(maps
            .into_iter()
            .enumerate()
            .map(|(i, map)| Self::new(format!("{}[{i}].", self.path(name)), map))
            .collect())
    }

    /// An absent list has no objects.
    pub fn list(&mut self, name: &str) -> Result<Vec<Fields>> {
        if self.peek(name).is_some() { self.objects(name) } else { Ok(Vec::new()) }
    }

    /// Refuses a feature that riffle lacks, unless the field has a value that does not ask for it.
    pub fn refuse(&self, name: &str, harmless: &[Value]) -> Result<()> {
        let same = |a: &Value, b: &Value| a == b || (a.is_number() && a.as_f64() == b.as_f64());
        match self.peek(name) {
            Some(value) if !harmless.iter().any(|other| same(value, other)) => {
                let advice = harmless.first().map_or(String::new(), |value| format!(", or send {value}"));
                Err(ApiError::unsupported(
                    &self.path(name),
                    format!("is not supported; leave it out{advice}"),
                ))
            }
            _ => Ok(()),
        }
    }
}
