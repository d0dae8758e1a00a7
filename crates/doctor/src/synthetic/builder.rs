//! Makes a GGUF in memory from the names, types and shapes of its tensors.

use std::collections::BTreeMap;

use riffle_formats::{Checkpoint, DType, Gguf, Metadata, Tensor, Value};
use riffle_ops::conformance::Random;

/// One block of any type.
const RUN: usize = 256;
/// Random runs of blocks repeat after this many. It is prime, so that rows do not repeat with it.
const PERIOD: usize = 4093;

#[derive(Clone, Copy)]
pub enum Fill {
    /// Weights of this type. F32 ones keep the size of their input; the others are about a third each.
    Matrix(DType),
    /// F32 values up to the second number away from the first.
    Around(f32, f32),
}

pub struct Entry {
    pub name: String,
    pub shape: Vec<usize>,
    pub fill: Fill,
}

impl Entry {
    pub fn values(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn dtype(&self) -> DType {
        if let Fill::Matrix(dtype) = self.fill { dtype } else { DType::F32 }
    }

    pub fn bytes(&self) -> usize {
        self.dtype().bytes_for(self.values())
    }
}

pub struct Builder {
    architecture: &'static str,
    pub metadata: Metadata,
    pub entries: Vec<Entry>,
}

impl Builder {
    pub fn new(architecture: &'static str) -> Self {
        let mut metadata = Metadata::default();
        metadata.insert("general.architecture", Value::String(architecture.into()));
        Self { architecture, metadata, entries: Vec::new() }
    }

    /// The key goes under the architecture's name.
    pub fn key(&mut self, key: &str, value: Value) {
        self.metadata.insert(format!("{}.{key}", self.architecture), value);
    }

    pub fn sizes(&mut self, sizes: &[(&str, usize)]) {
        sizes.iter().for_each(|&(key, size)| self.key(key, Value::U64(size as u64)));
    }

    pub fn list(&mut self, key: &str, sizes: impl IntoIterator<Item = usize>) {
        self.key(key, Value::Array(sizes.into_iter().map(|size| Value::U64(size as u64)).collect()));
    }

    pub fn tensor(&mut self, name: impl Into<String>, shape: &[usize], fill: Fill) {
        self.entries.push(Entry { name: name.into(), shape: shape.into(), fill });
    }

    /// For each type but F32, the values in its largest tensor.
    fn largest(&self) -> BTreeMap<DType, usize> {
        let mut largest = BTreeMap::new();
        for entry in self.entries.iter().filter(|entry| entry.dtype() != DType::F32) {
            let most = largest.entry(entry.dtype()).or_default();
            *most = entry.values().max(*most);
        }
        largest
    }

    /// The memory that [`build`](Self::build) takes.
    pub fn source_bytes(&self) -> usize {
        let own = self.entries.iter().filter(|entry| entry.dtype() == DType::F32).map(Entry::bytes);
        self.largest().into_iter().map(|(dtype, values)| dtype.bytes_for(values)).chain(own).sum()
    }

    /// Tensors of one type share their bytes, unless it is F32. A back end makes its own copy of each, so its
    /// reads are those of a real model, and the weights are still in memory only once.
    pub fn build(&self) -> Checkpoint {
        let mut random = Random::new(0);
        let pool = |(dtype, values): (DType, usize)| {
            let periods = values.div_ceil(PERIOD * RUN);
            let bytes = random.matrix(dtype, PERIOD, RUN).bytes().repeat(periods);
            (dtype, Tensor::new(dtype, &[periods * PERIOD, RUN], bytes))
        };
        let pools: BTreeMap<_, _> = self.largest().into_iter().map(pool).collect();
        let tensor = |entry @ Entry { name, shape, fill }: &Entry| {
            let (centre, spread) = match *fill {
                Fill::Matrix(DType::F32) => (0.0, (3.0 / shape[shape.len() - 1] as f32).sqrt()),
                Fill::Matrix(dtype) => return (name.clone(), pools[&dtype].prefix(shape)),
                Fill::Around(centre, spread) => (centre, spread),
            };
            let values: Vec<_> =
                random.values(entry.values(), spread).iter().map(|value| centre + value).collect();
            (name.clone(), Tensor::from_f32(shape, &values))
        };
        Checkpoint::Gguf(Gguf::in_memory(self.metadata.clone(), self.entries.iter().map(tensor).collect()))
    }
}
