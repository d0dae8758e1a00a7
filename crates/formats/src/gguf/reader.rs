//! Parses one GGUF file's header, trusting none of it.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::{DEFAULT_ALIGNMENT, Gguf, MAGIC, Metadata, Value};
use crate::integers::Width;
use crate::storage::Storage;
use crate::{DType, Error, Integers, Result, Tensor, limits, text_file};

const ARRAY: u32 = 9;
const I32_TENSOR: u32 = 26;
const I64_TENSOR: u32 = 27;
const LEADING_BYTES: u64 = 4 << 10;
const TRUNCATED: &str = "the header runs past the end: the file is truncated or damaged";

pub(super) fn read(path: &Path) -> Result<Gguf> {
    parse(&Storage::map(path)?, path).map_err(|problem| Error::file(path, problem))
}

pub(super) fn leading_keys(path: &Path) -> Result<Metadata> {
    let mut head = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LEADING_BYTES).read_to_end(&mut head));
    read.map_err(|cause| Error::io(path, cause))?;
    let mut cursor = Cursor { rest: &head, offset: 0, entries: 0 };
    let key_count = cursor.preamble().and_then(|()| cursor.size()).and_then(|_tensors| cursor.size());
    let mut metadata = Metadata::default();
    for _ in 0..key_count.map_err(|problem| Error::file(path, problem))? {
        let Ok(key) = cursor.name() else { break };
        let Ok(value) = cursor.u32().and_then(|kind| cursor.value(kind)) else { break };
        metadata.insert(key, value);
    }
    Ok(metadata)
}

fn parse(storage: &Arc<Storage>, path: &Path) -> Result<Gguf, String> {
    let mut cursor = Cursor { rest: storage.bytes(), offset: 0, entries: 0 };
    cursor.preamble()?;
    let tensor_count = limits::TENSORS.check(cursor.size()?)?;
    let key_count = limits::GGUF_KEYS.check(cursor.size()?)?;

    let (mut metadata, mut key_ranges) = (Metadata::default(), Vec::new());
    for _ in 0..key_count {
        let (start, key) = (cursor.offset, cursor.name()?);
        let value =
            cursor.u32().and_then(|kind| cursor.value(kind)).map_err(|why| format!("key {key:?}: {why}"))?;
        if metadata.insert(key.clone(), value).is_some() {
            return Err(format!("key {key:?} appears twice"));
        }
        key_ranges.push((key, start..cursor.offset));
    }
    let mut entries = (0..tensor_count).map(|_| cursor.tensor_entry()).collect::<Result<Vec<_>, _>>()?;

    let header_bytes = cursor.offset;
    storage.release(0..header_bytes);
    let data_start = header_bytes.next_multiple_of(alignment(&metadata)?);
    let data_bytes = storage.bytes().len().saturating_sub(data_start);
    check_spans(&mut entries, data_bytes, alignment(&metadata)?);
    let (tensors, integers, unreadable) = Default::default();
    let (files, order) = (vec![path.into()], entries.iter().map(|entry| entry.name.clone()).collect());
    let mapped = Vec::from_iter(storage.file());
    let mut file = Gguf {
        metadata,
        tensors,
        integers,
        unreadable,
        files,
        mapped,
        order,
        storage: storage.clone(),
        key_ranges,
    };
    for Entry { name, shape, element, offset } in entries {
        if file.has(&name) {
            return Err(format!("tensor {name} appears twice"));
        }
        let start = data_start.saturating_add(offset);
        let added = match element {
            Element::Weight(dtype) => Tensor::within(storage, start, dtype, shape)
                .map(|tensor| _ = file.tensors.insert(name.clone(), tensor)),
            Element::Integer(width) => Integers::within(storage, start, width, shape)
                .map(|tensor| _ = file.integers.insert(name.clone(), tensor)),
            Element::Unreadable(problem) => {
                file.unreadable.insert(name.clone(), problem);
                Ok(())
            }
        };
        added.map_err(|problem| format!("tensor {name} {problem}"))?;
    }
    // Otherwise a small file could call for any amount of memory and work.
    if file.tensors.values().map(Tensor::stored_bytes).fold(0, usize::saturating_add) > data_bytes {
        return Err("its tensors overlap: the file is damaged".into());
    }
    Ok(file)
}

/// llama.cpp's forks use the type ids from Q1_0's on for other layouts, so such a tensor's size must match its
/// type. Prism's first ternary files have PQ2_0 under the id that became Q2_0's.
fn check_spans(entries: &mut [Entry], data_bytes: usize, alignment: usize) {
    let mut offsets = Vec::from_iter(entries.iter().map(|entry| entry.offset));
    offsets.sort_unstable();
    let room = |entry: &Entry| {
        offsets.get(offsets.partition_point(|&at| at <= entry.offset)).map(|next| next - entry.offset)
    };
    let fits = |entry: &Entry, dtype: DType| {
        let count = entry.shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        let bytes = count.and_then(|count| (count / dtype.block_len()).checked_mul(dtype.block_bytes()));
        let room = room(entry).unwrap_or(data_bytes.saturating_sub(entry.offset));
        bytes.and_then(|bytes| room.checked_sub(bytes)).is_some_and(|padding| padding < alignment)
    };
    let claims = || entries.iter().filter(|entry| matches!(entry.element, Element::Weight(DType::Q2_0)));
    let is_legacy =
        claims().any(|entry| !fits(entry, DType::Q2_0)) && claims().all(|entry| fits(entry, DType::PQ2_0));
    for entry in entries {
        match (&entry.element, room(entry)) {
            (Element::Weight(DType::Q2_0), _) if is_legacy => entry.element = Element::Weight(DType::PQ2_0),
            (&Element::Weight(dtype), Some(room))
                if dtype.id() >= DType::Q1_0.id() && !fits(entry, dtype) =>
            {
                let problem = format!("has the id of {dtype}, but its {room} bytes are another type's");
                entry.element = Element::Unreadable(problem);
            }
            _ => {}
        }
    }
}

pub(super) fn alignment(metadata: &Metadata) -> Result<usize, String> {
    match metadata.integer("general.alignment").map_err(|error| error.to_string())? {
        None => Ok(DEFAULT_ALIGNMENT),
        Some(bytes) => u32::try_from(bytes)
            .ok()
            .filter(|bytes| bytes.is_power_of_two())
            .map(|bytes| bytes as usize)
            .ok_or_else(|| format!("key general.alignment should be a power of two, not {bytes}")),
    }
}

pub(super) fn kind_of(integers: &Integers) -> u32 {
    if matches!(integers.width, Width::I64) { I64_TENSOR } else { I32_TENSOR }
}

struct Entry {
    name: String,
    shape: Vec<usize>,
    element: Element,
    offset: usize,
}

enum Element {
    Weight(DType),
    Integer(Width),
    Unreadable(String),
}

struct Cursor<'a> {
    rest: &'a [u8],
    offset: usize,
    /// The number of entries in all the arrays so far.
    entries: usize,
}

impl<'a> Cursor<'a> {
    fn preamble(&mut self) -> Result<(), String> {
        if self.rest.is_empty() {
            return Err("the file is empty".into());
        }
        text_file::refuse_lfs_pointer(self.rest)?;
        if self.take().ok().as_ref() != Some(MAGIC) {
            return Err("not a GGUF file".into());
        }
        match self.u32()? {
            2 | 3 => Ok(()),
            version if matches!(version.swap_bytes(), 1..=3) => {
                Err("big-endian GGUF is not supported".into())
            }
            version => Err(format!("GGUF version {version} is not supported (2 and 3 are)")),
        }
    }

    fn bytes(&mut self, len: usize) -> Result<&'a [u8], String> {
        let bytes = self.rest.split_off(..len).ok_or(TRUNCATED)?;
        self.offset += len;
        if self.offset > limits::GGUF_HEADER.most {
            return Err(limits::GGUF_HEADER.passed());
        }
        Ok(bytes)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], String> {
        Ok(self.bytes(N)?.try_into().expect("there are N of them"))
    }

    fn u32(&mut self) -> Result<u32, String> {
        self.take().map(u32::from_le_bytes)
    }

    fn size(&mut self) -> Result<usize, String> {
        Ok(u64::from_le_bytes(self.take()?).try_into().unwrap_or(usize::MAX))
    }

    fn string(&mut self) -> Result<String, String> {
        let len = self.size()?;
        Ok(String::from_utf8_lossy(self.bytes(len)?).into_owned())
    }

    fn name(&mut self) -> Result<String, String> {
        let len = self.size()?;
        let bytes = self.bytes(len)?;
        limits::NAME.check(len).map(|_| String::from_utf8_lossy(bytes).into_owned())
    }

    fn value(&mut self, kind: u32) -> Result<Value, String> {
        Ok(match kind {
            0 => Value::U8(u8::from_le_bytes(self.take()?)),
            1 => Value::I8(i8::from_le_bytes(self.take()?)),
            2 => Value::U16(u16::from_le_bytes(self.take()?)),
            3 => Value::I16(i16::from_le_bytes(self.take()?)),
            4 => Value::U32(self.u32()?),
            5 => Value::I32(i32::from_le_bytes(self.take()?)),
            6 => Value::F32(f32::from_le_bytes(self.take()?)),
            7 => Value::Bool(self.take()? != [0]),
            8 => Value::String(self.string()?),
            ARRAY => self.array()?,
            10 => Value::U64(u64::from_le_bytes(self.take()?)),
            11 => Value::I64(i64::from_le_bytes(self.take()?)),
            12 => Value::F64(f64::from_le_bytes(self.take()?)),
            _ => return Err(format!("unknown value type {kind}")),
        })
    }

    fn array(&mut self) -> Result<Value, String> {
        let (kind, len) = (self.u32()?, self.size()?);
        if kind == ARRAY {
            return Err("arrays of arrays are not supported".into());
        }
        self.entries = limits::GGUF_ENTRIES.check(self.entries.saturating_add(len))?;
        (0..len).map(|_| self.value(kind)).collect::<Result<_, _>>().map(Value::Array)
    }

    fn tensor_entry(&mut self) -> Result<Entry, String> {
        let name = self.name()?;
        if name.contains(char::is_control) {
            return Err("a tensor's name is not text: the file is damaged".into());
        }
        let dimensions = self.u32()? as usize;
        limits::GGUF_DIMENSIONS.check(dimensions).map_err(|problem| format!("tensor {name} {problem}"))?;
        let mut shape = (0..dimensions).map(|_| self.size()).collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        let element = match self.u32()? {
            I32_TENSOR => Element::Integer(Width::I32),
            I64_TENSOR => Element::Integer(Width::I64),
            id => match DType::from_id(id).filter(|dtype| dtype.is_in_ggml()) {
                Some(dtype) => Element::Weight(dtype),
                None => Element::Unreadable(format!("has ggml type {id}, which is not supported")),
            },
        };
        Ok(Entry { name, shape, element, offset: self.size()? })
    }
}
