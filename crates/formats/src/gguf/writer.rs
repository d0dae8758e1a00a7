//! Writes GGUF version 3.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use super::{MAGIC, Metadata, Value, reader};
use crate::Tensor;

pub fn write_gguf(
    mut out: impl Write,
    metadata: &Metadata,
    tensors: &BTreeMap<String, Tensor>,
) -> io::Result<()> {
    let alignment = reader::alignment(metadata).map_err(io::Error::other)?;
    let mut header = MAGIC.to_vec();
    header.extend(3u32.to_le_bytes());
    put_size(&mut header, tensors.len());
    put_size(&mut header, metadata.iter().len());
    for (key, value) in metadata.iter() {
        put_string(&mut header, key);
        header.extend(kind(value).to_le_bytes());
        put_value(&mut header, value);
    }
    let mut offset = 0;
    for (name, tensor) in tensors {
        put_string(&mut header, name);
        header.extend((tensor.shape().len() as u32).to_le_bytes());
        tensor.shape().iter().rev().for_each(|&size| put_size(&mut header, size));
        header.extend((tensor.dtype() as u32).to_le_bytes());
        put_size(&mut header, offset);
        offset += tensor.bytes().len().next_multiple_of(alignment);
    }
    for bytes in [&header[..]].into_iter().chain(tensors.values().map(Tensor::bytes)) {
        out.write_all(bytes)?;
        let padding = bytes.len().next_multiple_of(alignment) - bytes.len();
        io::copy(&mut io::repeat(0).take(padding as u64), &mut out)?;
    }
    out.flush()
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
