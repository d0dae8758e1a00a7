//! Which bytes of a weights file a check reads. Nothing is judged here: a damaged header ends the
//! skim, and the file's real reader says what is wrong with it.

use std::ops::Range;

use serde_json::{Map, Value};

const GGUF_STRING: u64 = 8;
const GGUF_ARRAY: u64 = 9;
const GGUF_I64_TENSOR: u64 = 27;
/// A GGUF header does not say how long it is. A small read grows fourfold, a large one by this or a quarter.
const GGUF_STEP: u64 = 2 << 20;

pub(super) enum Skim {
    /// Try again with this many bytes.
    Short(u64),
    /// Where the tensors lie whose values are checked.
    Done(Vec<Range<u64>>),
}

/// Prism's signs and a draft's table of tokens. Other tensors may read as zeros.
fn is_checked(tensor: &[u8]) -> bool {
    tensor.ends_with(b".signs") || tensor == b"d2t"
}

enum SkimStop {
    Needs(u64),
    Damaged,
}

/// `head` is the start of a file of `size` bytes.
pub(super) fn skim(name: &str, head: &[u8], size: u64) -> Skim {
    let (is_gguf, mut cursor, have) =
        (!name.ends_with(".safetensors"), Cursor { head, at: 0 }, head.len() as u64);
    match if is_gguf { cursor.gguf() } else { cursor.safetensors() } {
        Ok(ranges) => {
            Skim::Done(ranges.into_iter().filter(|range| !range.is_empty() && range.end <= size).collect())
        }
        Err(SkimStop::Needs(end)) if end <= size => {
            let step = if is_gguf { (3 * have).min(GGUF_STEP).max(have / 4) } else { 0 };
            Skim::Short(end.max(have + step).min(size))
        }
        Err(_) => Skim::Done(Vec::new()),
    }
}

struct Cursor<'a> {
    head: &'a [u8],
    at: u64,
}

impl<'a> Cursor<'a> {
    fn safetensors(&mut self) -> Result<Vec<Range<u64>>, SkimStop> {
        let tensors: Map<String, Value> =
            serde_json::from_slice(self.string()?).map_err(|_| SkimStop::Damaged)?;
        let range = |tensor: &Value| {
            let offset = |index: usize| tensor["data_offsets"][index].as_u64()?.checked_add(self.at);
            Some(offset(0)?..offset(1)?)
        };
        let checked = tensors.iter().filter(|(name, _)| is_checked(name.as_bytes()));
        Ok(checked.filter_map(|(_, tensor)| range(tensor)).collect())
    }

    fn gguf(&mut self) -> Result<Vec<Range<u64>>, SkimStop> {
        if self.take(4)? != b"GGUF" || !matches!(self.number(4)?, 2 | 3) {
            return Err(SkimStop::Damaged);
        }
        let (tensors, keys, mut alignment) = (self.number(8)?, self.number(8)?, 32);
        for _ in 0..keys {
            match (self.string()?, self.number(4)?) {
                (b"general.alignment", kind) => alignment = self.number(width(kind)?)?,
                (_, GGUF_ARRAY) => {
                    let (kind, count) = (self.number(4)?, self.number(8)?);
                    self.skip(kind, count)?;
                }
                (_, kind) => self.skip(kind, 1)?,
            }
        }
        let mut checked = Vec::new();
        for _ in 0..tensors {
            let (name, mut values) = (self.string()?, 1u64);
            for _ in 0..self.number(4)? {
                values = values.saturating_mul(self.number(8)?);
            }
            let (kind, offset) = (self.number(4)?, self.number(8)?);
            if is_checked(name) {
                checked.push((offset, values.saturating_mul(if kind == GGUF_I64_TENSOR { 8 } else { 4 })));
            }
        }
        let data = self.at.checked_next_multiple_of(alignment).ok_or(SkimStop::Damaged)?;
        let starts = checked.into_iter().map(|(offset, bytes)| (data.saturating_add(offset), bytes));
        Ok(starts.map(|(start, bytes)| start..start.saturating_add(bytes)).collect())
    }

    fn skip(&mut self, kind: u64, count: u64) -> Result<(), SkimStop> {
        match kind {
            GGUF_STRING => (0..count).try_for_each(|_| self.string().map(drop)),
            _ => self.take(width(kind)?.saturating_mul(count)).map(drop),
        }
    }

    fn string(&mut self) -> Result<&'a [u8], SkimStop> {
        let bytes = self.number(8)?;
        self.take(bytes)
    }

    fn number(&mut self, bytes: u64) -> Result<u64, SkimStop> {
        Ok(self.take(bytes)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn take(&mut self, bytes: u64) -> Result<&'a [u8], SkimStop> {
        let (start, end) = (self.at, self.at.saturating_add(bytes));
        if end > self.head.len() as u64 {
            return Err(SkimStop::Needs(end));
        }
        self.at = end;
        Ok(&self.head[start as usize..end as usize])
    }
}

/// The size in bytes of a numeric GGUF value of this type.
fn width(kind: u64) -> Result<u64, SkimStop> {
    match kind {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(SkimStop::Damaged),
    }
}
