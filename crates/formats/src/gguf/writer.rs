//! Writes GGUF version 3.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use super::{MAGIC, Metadata, Value, reader};
use crate::{DType, Tensor};

/// What a header says of a tensor.
pub(super) struct Entry<'a> {
    pub name: &'a str,
    pub shape: &'a [usize],
    pub kind: u32,
    pub bytes: usize,
}

impl<'a> Entry<'a> {
    pub fn of(name: &'a str, tensor: &'a Tensor, dtype: DType) -> Self {
        Self {
            name,
            shape: tensor.shape(),
            kind: dtype.id(),
            bytes: dtype.bytes_for(tensor.rows() * tensor.columns()),
        }
    }
}

pub fn write_gguf(
    mut out: impl Write,
    metadata: &Metadata,
    tensors: &BTreeMap<String, Tensor>,
) -> io::Result<()> {
    let is_plain =
        |tensor: &Tensor| tensor.dtype().is_in_ggml() && !tensor.has_factors() && tensor.rotation().is_none();
    if let Some((name, _)) = tensors.iter().find(|(_, tensor)| !is_plain(tensor)) {
        return Err(io::Error::other(format!("tensor {name} has a form that GGUF does not")));
    }
    let alignment = reader::alignment(metadata).map_err(io::Error::other)?;
    let keys = Vec::from_iter(metadata.iter().map(|(key, value)| encoded_key(key, value)));
    let entries =
        Vec::from_iter(tensors.iter().map(|(name, tensor)| Entry::of(name, tensor, tensor.dtype())));
    out.write_all(&header(&keys, &entries, alignment))?;
    for bytes in tensors.values().map(Tensor::bytes) {
        out.write_all(bytes)?;
        pad(&mut out, bytes.len(), alignment)?;
    }
    out.flush()
}

pub(super) fn encoded_key(key: &str, value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    put_string(&mut bytes, key);
    bytes.extend(kind(value).to_le_bytes());
    put_value(&mut bytes, value);
    bytes
}

/// All that comes before the first tensor.
pub(super) fn header(keys: &[impl AsRef<[u8]>], entries: &[Entry], alignment: usize) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    header.extend(3u32.to_le_bytes());
    put_size(&mut header, entries.len());
    put_size(&mut header, keys.len());
    keys.iter().for_each(|key| header.extend(key.as_ref()));
    let mut offset = 0;
    for Entry { name, shape, kind, bytes } in entries {
        put_string(&mut header, name);
        header.extend((shape.len() as u32).to_le_bytes());
        shape.iter().rev().for_each(|&size| put_size(&mut header, size));
        header.extend(kind.to_le_bytes());
        put_size(&mut header, offset);
        offset += bytes.next_multiple_of(alignment);
    }
    header.resize(header.len().next_multiple_of(alignment), 0);
    header
}

pub(super) fn pad(out: &mut impl Write, written: usize, alignment: usize) -> io::Result<()> {
    io::copy(&mut io::repeat(0).take((written.next_multiple_of(alignment) - written) as u64), out).map(drop)
}

fn put_size(out: &mut Vec<u8>, size: usize) {
    out.extend((size as u64).to_le_bytes());
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    put_size(out, text.len());
    out.extend(text.bytes());
}

fn kind(value: &Value) -> u32 {
    match value {
        Value::U8(_) => 0,
        Value::I8(_) => 1,
        Value::U16(_) => 2,
        Value::I16(_) => 3,
        Value::U32(_) => 4,
        Value::I32(_) => 5,
        Value::F32(_) => 6,
        Value::Bool(_) => 7,
        Value::String(_) => 8,
        Value::Array(_) => 9,
        Value::U64(_) => 10,
        Value::I64(_) => 11,
        Value::F64(_) => 12,
    }
}

fn put_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::U8(value) => out.push(*value),
        Value::I8(value) => out.extend(value.to_le_bytes()),
        Value::U16(value) => out.extend(value.to_le_bytes()),
        Value::I16(value) => out.extend(value.to_le_bytes()),
        Value::U32(value) => out.extend(value.to_le_bytes()),
        Value::I32(value) => out.extend(value.to_le_bytes()),
        Value::F32(value) => out.extend(value.to_le_bytes()),
        Value::Bool(value) => out.push((*value).into()),
        Value::String(text) => put_string(out, text),
        Value::U64(value) => out.extend(value.to_le_bytes()),
        Value::I64(value) => out.extend(value.to_le_bytes()),
        Value::F64(value) => out.extend(value.to_le_bytes()),
        Value::Array(values) => {
            out.extend(values.first().map_or(0, kind).to_le_bytes());
            put_size(out, values.len());
            values.iter().for_each(|value| put_value(out, value));
        }
    }
}
