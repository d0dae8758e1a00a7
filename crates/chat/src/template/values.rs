//! Bounds the values that a template builds. The template engine prints, compares and frees a value by
//! recursion, so one that contains itself, or is deep enough, would overflow the stack.

use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectRepr, Tuple, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use super::jinja::MAX_OUTPUT_BYTES;

/// More than a request's JSON may have.
const MAX_DEPTH: usize = 200;
/// The engine's types that can change, or hold values that cannot be seen.
const OPAQUE: [&str; 4] = ["::Namespace", "::Loop", "::Macro", "::Module"];

#[derive(Clone, Copy, Debug, Default)]
struct Extent {
    depth: usize,
    /// Of strings, plus one for each value. A value counts as often as it is referred to.
    bytes: usize,
}

/// A map that has been copied already. A template that collects messages would copy each again and again.
#[derive(Debug)]
struct Copied(Value, Extent);

/// The filter that every value passes on its way into a namespace, the only thing that a template can change.
/// It gives a copy as plain data, since a lazy sequence hides what it was made from.
pub fn stored(state: &State, value: &Value) -> Result<Value, Error> {
    copy(state, value, 0).map(|(copy, _)| copy)
}

/// Charges for visiting all of a value, before a filter does so with no limit.
pub fn check(state: &State, value: &Value) -> Result<(), Error> {
    measure(state, value, 0).map(drop)
}

fn measure(state: &State, value: &Value, above: usize) -> Result<Extent, Error> {
    let mut extent = Extent::enter(state, value, above)?;
    for (key, item) in children(value) {
        extent.add(measure(state, &key, above + 1)?)?;
        extent.add(measure(state, &item, above + 1)?)?;
    }
    Ok(extent)
}

fn copy(state: &State, value: &Value, above: usize) -> Result<(Value, Extent), Error> {
    let mut extent = Extent::enter(state, value, above)?;
    let Some(object) = value.as_object() else { return Ok((value.clone(), extent)) };
    if let Some(Copied(_, extent)) = object.downcast_ref() {
        return Ok((value.clone(), *extent));
    }
    if object.repr() == ObjectRepr::Plain || OPAQUE.iter().any(|name| object.type_name().ends_with(name)) {
        return Err(refusal("a namespace cannot hold a namespace, a loop or a macro".into()));
    }
    let mut pairs = Vec::new();
    for (key, item) in children(value) {
        let (item, inner) = copy(state, &item, above + 1)?;
        let (key, of_key) = copy(state, &key, above + 1)?;
        extent.add(inner).and_then(|()| extent.add(of_key))?;
        pairs.push((key, item));
    }
    let items = |pairs: Vec<(Value, Value)>| pairs.into_iter().map(|(_, item)| item).collect::<Vec<_>>();
    let copy = match value.kind() {
        ValueKind::Map => Value::from_object(Copied(Value::from_pairs(pairs), extent)),
        _ if object.downcast_ref::<Tuple>().is_some() => Tuple::from(items(pairs)).into(),
        _ => items(pairs).into(),
    };
    Ok((copy, extent))
}

/// The items of a sequence have undefined keys.
fn children(value: &Value) -> impl Iterator<Item = (Value, Value)> {
    let entries = value.as_object().and_then(|object| object.try_iter()).into_iter().flatten();
    entries.map(|entry| match value.kind() {
        ValueKind::Map => (entry.clone(), value.get_item(&entry).unwrap_or_default()),
        _ => (Value::UNDEFINED, entry),
    })
}

impl Extent {
    /// Of the value itself, which has `above` levels around it.
    fn enter(state: &State, value: &Value, above: usize) -> Result<Self, Error> {
        if !value.is_undefined() {
            state.consume_fuel(1)?;
        }
        Self { depth: above, bytes: 0 }.check()?;
        Self { depth: 0, bytes: 1 + value.as_str().map_or(0, str::len) }.check()
    }

    fn add(&mut self, inner: Self) -> Result<(), Error> {
        *self = Self { depth: self.depth.max(inner.depth + 1), bytes: self.bytes + inner.bytes }.check()?;
        Ok(())
    }

    fn check(self) -> Result<Self, Error> {
        match self {
            Self { depth, .. } if depth > MAX_DEPTH => {
                Err(refusal(format!("it builds a value of more than the limit of {MAX_DEPTH} levels")))
            }
            Self { bytes, .. } if bytes > MAX_OUTPUT_BYTES => {
                Err(refusal(format!("it builds a value of more than the limit of {MAX_OUTPUT_BYTES} bytes")))
            }
            _ => Ok(self),
        }
    }
}

fn refusal(problem: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem)
}

impl Object for Copied {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.as_object()?.get_value(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.0.as_object().map_or(Enumerator::Empty, |map| map.enumerate())
    }
}
