//! Checked reading of keys, so that every refusal names one.

use std::ops::RangeInclusive;

use riffle_formats::{Metadata, Value};
use serde_json::Value as Json;

use crate::{Error, Result};

/// Far beyond any model, and small enough that the product of two sizes cannot overflow.
pub const MAX_SIZE: usize = 1 << 22;
/// Tables with an entry a layer are built before the layers' tensors are seen to exist.
pub const MAX_LAYERS: usize = 1 << 12;
/// Every tensor's name is compared with the prefix of each MTP layer.
pub const MAX_MTP_LAYERS: usize = 64;
/// An expert costs some hundred bytes a layer, however small its matrices.
pub const MAX_EXPERTS: usize = 1 << 12;
/// Positions are 32 bits wide.
pub const MAX_CONTEXT: usize = u32::MAX as usize;

/// The keys under one prefix.
#[derive(Clone)]
pub struct Keys<'a> {
    metadata: &'a Metadata,
    prefix: String,
}

impl<'a> Keys<'a> {
    pub fn new(metadata: &'a Metadata) -> Self {
        Self { metadata, prefix: String::new() }
    }

    pub fn group(&self, name: &str) -> Self {
        Self { metadata: self.metadata, prefix: self.path(name) + "." }
    }

    /// The full name of some key under this prefix.
    pub fn first(&self) -> Option<&'a str> {
        self.names().next()
    }

    /// The full names of all the keys under this prefix.
    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.metadata.iter().map(|(key, _)| key).filter(|key| key.starts_with(&self.prefix))
    }

    pub fn has(&self, key: &str) -> bool {
        self.metadata.get(&self.path(key)).is_some()
    }

    pub fn refuse(&self, key: &str, problem: impl Into<String>) -> Error {
        Error::key(self.path(key), problem)
    }

    pub fn missing(&self, key: &str) -> Error {
        self.refuse(key, "is missing")
    }

    /// One of the typed getters of [`Metadata`], under this prefix.
    pub fn get<T>(
        &self,
        key: &str,
        getter: impl Fn(&'a Metadata, &str) -> riffle_formats::Result<Option<T>>,
    ) -> Result<Option<T>> {
        Ok(getter(self.metadata, &self.path(key))?)
    }

    pub fn within(&self, key: &str, range: RangeInclusive<usize>) -> Result<usize> {
        let value = self.get(key, Metadata::integer)?.ok_or_else(|| self.missing(key))?;
        usize::try_from(value).ok().filter(|value| range.contains(value)).ok_or_else(|| {
            self.refuse(key, format!("is {value}, but should be from {} to {}", range.start(), range.end()))
        })
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        self.within(key, 1..=MAX_SIZE)
    }

    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        if self.has(key) { self.size(key) } else { Ok(default) }
    }

    /// A count that may be absent or 0.
    pub fn count(&self, key: &str) -> Result<usize> {
        if self.has(key) { self.within(key, 0..=MAX_SIZE) } else { Ok(0) }
    }

    /// One size for all the layers, or one for each.
    pub fn per_layer(&self, key: &str, layers: usize) -> Result<Vec<usize>> {
        let Ok(Some(sizes)) = self.get(key, Metadata::integers) else {
            return Ok(vec![self.size(key)?; layers]);
        };
        if sizes.len() != layers || !sizes.iter().all(|size| (1..=MAX_SIZE as i64).contains(size)) {
            return Err(self.refuse(key, format!("should have a size for each of {layers} layers")));
        }
        Ok(sizes.into_iter().map(|size| size as usize).collect())
    }

    pub fn is_set(&self, key: &str) -> Result<bool> {
        Ok(self.get(key, Metadata::boolean)? == Some(true))
    }

    /// A size that `whole`, which is another key's value, is a multiple of.
    pub fn divisor(&self, key: &str, whole: usize, whole_key: &str) -> Result<usize> {
        match self.size(key)? {
            size if whole.is_multiple_of(size) => Ok(size),
            size => Err(self.refuse(key, format!("is {size}, which does not divide {whole_key}, {whole}"))),
        }
    }

    pub fn positive(&self, key: &str) -> Result<f32> {
        match self.get(key, Metadata::float)?.ok_or_else(|| self.missing(key))? as f32 {
            value if value.is_normal() && value > 0.0 => Ok(value),
            value => Err(self.refuse(key, format!("is {value}, but should be a positive number"))),
        }
    }

    pub fn positive_or(&self, key: &str, default: f32) -> Result<f32> {
        if self.has(key) { self.positive(key) } else { Ok(default) }
    }

    /// A string that is absent or one of `supported`.
    pub fn choice(&self, key: &str, supported: &[&str]) -> Result<Option<&'a str>> {
        match self.get(key, Metadata::string)? {
            Some(value) if !supported.contains(&value) => Err(self.unsupported(key, value, supported)),
            value => Ok(value),
        }
    }

    pub fn unsupported(&self, key: &str, value: &str, supported: &[&str]) -> Error {
        self.refuse(
            key,
            format!("is {value:?}, which is not supported (supported: {})", supported.join(", ")),
        )
    }

    /// Refuses a setting that is present and has any value but the one that is implemented.
    pub fn only<T: PartialEq + std::fmt::Display>(
        &self,
        key: &str,
        getter: impl Fn(&'a Metadata, &str) -> riffle_formats::Result<Option<T>>,
        supported: T,
    ) -> Result<()> {
        match self.get(key, getter)? {
            Some(value) if value != supported => {
                Err(self.refuse(key, format!("is {value}, but only {supported} is supported")))
            }
            _ => Ok(()),
        }
    }

    fn path(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

/// A `config.json` as dotted keys, so that it is read like GGUF metadata. A null is an absent key.
pub fn flatten(json: &Json, prefix: &str, out: &mut Metadata) {
    for (name, child) in json.as_object().into_iter().flatten() {
        match child {
            Json::Null => {}
            Json::Object(_) => flatten(child, &format!("{prefix}{name}."), out),
            _ => _ = out.insert(format!("{prefix}{name}"), leaf(child)),
        }
    }
}

fn leaf(json: &Json) -> Value {
    match json {
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => {
            number.as_i64().map_or_else(|| Value::F64(number.as_f64().unwrap_or(f64::NAN)), Value::I64)
        }
        Json::String(text) => Value::String(text.clone()),
        Json::Array(items) => Value::Array(items.iter().map(leaf).collect()),
        Json::Null | Json::Object(_) => Value::String(json.to_string()),
    }
}
